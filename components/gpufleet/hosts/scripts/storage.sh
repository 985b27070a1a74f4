# shellcheck shell=bash
# The shared file system, and the disk that outlives a head node. Neither is in fstab: each boot's run mounts them
# before it starts what needs them, so storage that is away cannot hang the boot.

lustre_client() {
  modprobe lustre 2>/dev/null && return
  [[ $CLOUD == aws ]] || fail "this image has no Lustre client for the kernel $(uname -r); use an image that has"
  apt_source fsx-lustre https://fsx-lustre-client-repo-public-keys.s3.amazonaws.com/fsx-ubuntu-public-key.asc \
    "https://fsx-lustre-client-repo.s3.amazonaws.com/ubuntu $(os_release VERSION_CODENAME) main"
  apt_install "lustre-client-modules-$(uname -r)"
  hold 'linux-image-*' 'linux-aws*' # the client is built for one kernel
  must "the Lustre client does not load" modprobe lustre
}

step_storage() {
  if [[ $STORAGE_KIND == lustre ]]; then lustre_client; else apt_install nfs-common; fi
  mkdir -p "$STORAGE_MOUNT"
  if ! mountpoint -q "$STORAGE_MOUNT"; then
    # A new file system's name takes a minute or two to resolve.
    must "could not mount $STORAGE_SOURCE" \
      retry 8 15 mount -t "$STORAGE_KIND" -o "$STORAGE_OPTIONS" "$STORAGE_SOURCE" "$STORAGE_MOUNT"
    printf %s "$STORAGE_SOURCE" >/run/gpufleet/mounted
  elif [[ -f /run/gpufleet/mounted && $(cat /run/gpufleet/mounted) != "$STORAGE_SOURCE" ]]; then
    fail "$STORAGE_MOUNT still holds $(cat /run/gpufleet/mounted); unmount it or reboot, once its jobs are done"
  fi
}

check_storage() {
  timeout 60 mountpoint -q "$STORAGE_MOUNT" || fail "$STORAGE_MOUNT is not mounted, or does not answer"
}

step_data_disk() {
  local status=0
  mkdir -p "$DATA"
  if ! mountpoint -q "$DATA"; then
    [[ -e $DATA_DEVICE ]] || pause "waiting for the disk $DATA_DEVICE to be attached"
    # Only status 2 means blank. Any other doubt must not format a database.
    blkid --probe "$DATA_DEVICE" >/dev/null || status=$?
    if ((status == 2)); then must "could not format $DATA_DEVICE" mkfs.ext4 -q -L gpufleet-data "$DATA_DEVICE"; fi
    must "could not mount $DATA_DEVICE" mount "$DATA_DEVICE" "$DATA"
  fi
  resize2fs "$DATA_DEVICE" || true # the disk may have grown
}
