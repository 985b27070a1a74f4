# Oracle's RDMA plugins need OFED, mstflint and wpa_supplicant on the host. Oracle's HPC images have them already.
install_ofed() {
    if [[ ! -e $state/ofed.started ]] && command -v ofed_info >/dev/null; then
        return
    fi
    touch "$state/ofed.started"
    local repository key=/etc/apt/keyrings/doca.asc
    repository=https://linux.mellanox.com/public/repo/doca/$DOCA_VERSION/ubuntu$(release_field VERSION_ID)/x86_64
    mkdir -p /etc/apt/keyrings
    retry 10 curl --fail --silent --show-error --location --output "$key" "$repository/GPG-KEY-Mellanox.pub"
    echo "deb [signed-by=$key] $repository/ ./" >/etc/apt/sources.list.d/doca.list
    retry 10 try_install "linux-headers-$(uname -r)" doca-ofed mstflint wpasupplicant
    cp /proc/sys/kernel/random/boot_id "$state/ofed.boot"
}

step install_ofed

# The host's own network and boot volume use the driver that OFED replaces, so only a reboot can load it.
if cmp --silent /proc/sys/kernel/random/boot_id "$state/ofed.boot"; then
    say "rebooting to load OFED"
    systemctl reboot
    exit 0
fi
