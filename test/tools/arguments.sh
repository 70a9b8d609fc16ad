# shellcheck shell=bash
# The scripts refuse bad input at once, with its cause and a remedy.

maint=$ROOT_DIR/maint

for script in quickstart check softroce bench race instructions; do
    check "$script explains itself" says "usage: maint/$script" "$maint/$script" --help
    check "$script refuses an unknown option" refuses "--nonsense" "$maint/$script" --nonsense
done

mkdir -p "$WORK"/configured/src/mpid/ch3/channels/nemesis
touch "$WORK"/configured/{configure,config.status} "$WORK/a-file"

check "quickstart: an option without its value" refuses "needs a value" "$maint/quickstart" --prefix
check "quickstart: a prefix with a space" \
    refuses "another --prefix" "$maint/quickstart" --prefix "$WORK/a b"
check "quickstart: a prefix that cannot be made" \
    refuses "cannot write" "$maint/quickstart" --prefix="$WORK/a-file/below"
check "quickstart: a source that is no folder" \
    refuses "Unpack MPICH" "$maint/quickstart" --mpich-src "$WORK/a-file"
check "quickstart: a source that is not MPICH" \
    refuses "top folder" "$maint/quickstart" --mpich-src "$WORK"
check "quickstart: a source that is already configured" \
    refuses "make distclean" "$maint/quickstart" --mpich-src "$WORK/configured"
check "quickstart: an option for MPICH that would move it" \
    refuses "quickstart's --prefix" "$maint/quickstart" --mpich-option --libdir=/elsewhere
check "quickstart: an option for MPICH that would drop the netmod" \
    refuses "sets --with-device itself" "$maint/quickstart" --mpich-option=--with-device=ch4
check "quickstart: an option for MPICH that is none" \
    refuses "one option or variable" "$maint/quickstart" --mpich-option lustre
check "quickstart: an OSU that is not there" \
    refuses "--osu: cannot read" "$maint/quickstart" --osu "$WORK/absent"
check "quickstart: a job count that is no number" \
    refuses "IBNEM_JOBS" env IBNEM_JOBS=many "$maint/quickstart"
check "check: an unknown lane" refuses "The lanes are: format" "$maint/check" formt
check "check: --only without a lane" refuses "name the lane" "$maint/check" --only spawn
check "softroce: no command" refuses "no command" "$maint/softroce" --
check "softroce: a command without --" refuses "put -- before" "$maint/softroce" true
check "softroce: an unknown topology" refuses "pair, single" "$maint/softroce" -t ring -- true
check "softroce: an unknown kernel" refuses "6.1, 6.12" "$maint/softroce" -k 2.6 -- true
check "softroce: a size with a unit" refuses "whole number" "$maint/softroce" -m 2G -- true
check "bench: one CPU twice" refuses "--cores 0,1" "$maint/bench" --cores 0,0
