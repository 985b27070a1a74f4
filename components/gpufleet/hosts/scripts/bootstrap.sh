# shellcheck shell=bash
# The end of what `gpufleet bootstrap` prints. By here the loader and the settings are in place.

# shellcheck disable=SC2154 # the lines above set `secrets`
for name in "${secrets[@]}"; do
  file=/etc/gpufleet/secrets/$name
  if [[ ! -s $file && -t 0 ]]; then
    read -r -s -p "$name: " value
    echo
    (umask 077 && mkdir -p /etc/gpufleet/secrets && printf %s "$value" >"$file")
  fi
  if [[ ! -s $file ]]; then
    echo "Put the secret $name in $file, readable by root alone, and run this again." >&2
    exit 1
  fi
  chmod 600 "$file"
done

systemctl daemon-reload
systemctl enable --now gpufleet-host.timer
echo "Setting up. To watch: journalctl -fu gpufleet-host"
# As a service, so that the daemons it starts do not belong to this login.
systemctl restart gpufleet-host.service || true
cat /var/lib/gpufleet/status.json
grep -q '"state": "\(ready\|working\)"' /var/lib/gpufleet/status.json
