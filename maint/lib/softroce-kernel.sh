# shellcheck shell=bash
# The guest's kernel, modules and busybox, taken from Debian packages that are never installed.

# Loaded at boot, unless built in. rxe asks the crypto API for "crc32", which depmod cannot see.
readonly BOOT_MODULES=(virtio_pci virtio_console 9pnet_virtio 9p overlay crc32_generic ib_uverbs
    rdma_ucm rdma_rxe dummy veth)
# Loaded by the guest on demand, mostly to inject faults.
readonly EXTRA_MODULES=(sch_netem sch_prio sch_ingress cls_u32 cls_flower cls_matchall act_gact
    bridge ib_umad siw)

# kernel_folder KERNEL: its place in the cache.
kernel_folder() {
    local key
    key=$({
        echo "${BOOT_MODULES[*]} / ${EXTRA_MODULES[*]}"
        [[ $1 != *.deb ]] || tree_state "$1"
    } | digest)
    echo "$CACHE_DIR/softroce/$(basename "$1" .deb)-$key"
}

# download_kernel PACKAGE: a meta-package is followed to the kernel it stands for.
download_kernel() {
    local package
    package=$(apt-cache "${APT_OPTIONS[@]}" depends "$1" |
        awk '$1 == "Depends:" && $2 ~ /^linux-image-/ && !found++ { print $2 }') || :
    apt-get "${APT_OPTIONS[@]}" download "${package:-$1}" ||
        die "cannot download ${package:-$1}. Give --kernel 6.1, 6.12, a package or a .deb file."
}

# module_files VERSION MODULE: its file and those it needs, in loading order.
module_files() {
    modprobe -C /dev/null -d "$PWD/unpacked" -S "$1" --show-depends "$2" 2>/dev/null |
        awk '$1 == "insmod" { print $2 }'
}

# They are stored uncompressed, because xz is slow under emulation.
keep_modules() {
    local version=$1 to=kept/lib/modules/$1 module file name
    mkdir -p "$to"
    for module in "${BOOT_MODULES[@]}" "${EXTRA_MODULES[@]}"; do
        while read -r file; do
            name=$(basename "$file" .xz)
            [[ ! -e $to/$name ]] || continue
            xz -dcf "$file" >"$to/$name"
            [[ " ${BOOT_MODULES[*]} " != *" $module "* ]] || echo "$name" >>kept/boot-order
        done < <(module_files "$version" "$module")
    done
    cp "unpacked/lib/modules/$version"/modules.{builtin,builtin.modinfo,order} "$to/"
    depmod -b kept "$version"
}

# fetch_kernel KERNEL FOLDER: works in the current folder, which is empty.
fetch_kernel() {
    local version
    update_private_lists
    if [[ $1 == *.deb ]]; then cp "$1" linux-image.deb; else download_kernel "$1"; fi
    dpkg -x ./linux-image*.deb unpacked || die "$1 is not a kernel package"
    [[ -d unpacked/lib ]] || ln -s usr/lib unpacked/lib
    version=$(ls unpacked/lib/modules) || die "$1 holds no kernel"
    depmod -b unpacked "$version"
    module_files "$version" rdma_rxe >/dev/null || die "kernel $version has no Soft-RoCE (rdma_rxe)"
    keep_modules "$version"
    cp "unpacked/boot/vmlinuz-$version" kept/vmlinuz

    # Installing busybox-static would remove the busybox that the host may boot with.
    apt-get "${APT_OPTIONS[@]}" download busybox-static
    dpkg -x busybox-static*.deb busybox
    find busybox -path '*/bin/busybox' -exec cp {} kept/busybox \;
    rm -rf "$2"
    mv kept "$2"
}

# fetch_kernel_if_missing KERNEL FOLDER REFRESH
fetch_kernel_if_missing() {
    [[ $3 || ! -e $2/vmlinuz ]] || return 0
    rm -rf "$2.new"
    step "Fetching the kernel $1" softroce-kernel in_folder "$2.new" fetch_kernel "$1" "$2"
    rm -rf "$2.new"
}

# pack_initramfs KERNEL_FOLDER TREE: adds the guest's files to TREE, and prints it as an archive.
pack_initramfs() {
    local tree=$2 position=100 name
    mkdir -p "$tree"/{bin,dev,proc,host,rw,new,modules}
    cp "$1/busybox" "$tree/bin/"
    install "$ROOT_DIR"/maint/softroce-guest/* "$tree/"
    while read -r name; do
        cp "$1"/lib/modules/*/"$name" "$tree/modules/$((position++))-$name"
    done <"$1/boot-order"
    (cd "$tree" && find . | cpio -o -H newc -R 0:0 --quiet)
}
