# shellcheck shell=bash
# Runs the guest in QEMU, by software emulation, which needs no privilege. It has no network card.

# init_on_alloc=0 spares a second clearing of pages.
readonly KERNEL_ARGUMENTS="console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests \
tsc=reliable init_on_alloc=0"

# Sets QEMU to the command. QEMU takes a comma in a path doubled.
# compose_qemu WORK KERNEL_FOLDER SCRATCH CONSOLE CPUS MEMORY
compose_qemu() {
    local work=$1 port
    # erms=off: an emulated "rep movsb" goes byte by byte.
    QEMU=(qemu-system-x86_64 -accel "tcg,thread=multi" -machine "q35,sata=off,smbus=off"
        -cpu "max,la57=off,erms=off" -smp "$5" -m "$6"
        -nodefaults -no-user-config -nic none -display none -no-reboot
        -kernel "$2/vmlinuz" -initrd "$work/initramfs" -append "$KERNEL_ARGUMENTS"
        -chardev "file,id=console,path=${4//,/,,}" -serial chardev:console
        -virtfs "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
        -virtfs "local,path=${3//,/,,},mount_tag=scratch,security_model=none,multidevs=remap"
        -device virtio-serial-pci)
    for port in out err status; do
        : >"$work/$port"
        QEMU+=(-chardev "file,id=$port,path=${work//,/,,}/$port"
            -device "virtserialport,chardev=$port,name=$port")
    done
}

stop_guest() {
    [[ ${guest-} ]] || return 0
    kill "$guest" 2>/dev/null || :
    wait "$guest" || :
}

# run_guest WORK CONSOLE SECONDS: passes on the command's output, and exits with its status.
run_guest() {
    local work=$1 status=0
    timeout --kill-after=5 "$3" "${QEMU[@]}" </dev/null 2>"$work/qemu.log" &
    guest=$!
    tail -c +1 -s 0.1 -f --pid="$guest" "$work/out" &
    tail -c +1 -s 0.1 -f --pid="$guest" "$work/err" >&2 &
    wait "$guest" || status=$?
    guest=''
    wait

    [[ ! -s $work/status ]] || exit "$(<"$work/status")"
    cat "$work/qemu.log" >&2
    tail -n 30 "$2" >&2 || :
    ((status != 124)) || FAILURE_STATUS=124 die "timed out after $3 s. Allow more with --timeout."
    die "the guest stopped without an exit status. Its last words are above."
}
