# shellcheck shell=bash
# The bucket and the secret store on EC2, as the instance's role.

cloud_prepare() {
  command -v aws >/dev/null || { snap wait system seed.loaded && snap install aws-cli --classic; }
}

cloud_get() {
  aws s3api get-object --region "$REGION" --bucket "$BUCKET" --key "$1" "$2" >/dev/null
}

cloud_put() {
  aws s3api put-object --region "$REGION" --bucket "$BUCKET" --key "$1" --body "$2" >/dev/null
}

cloud_secret() {
  aws ssm get-parameter --region "$REGION" --name "$1" --with-decryption --query Parameter.Value --output text
}
