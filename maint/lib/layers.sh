# shellcheck shell=bash
# The rule of docs/architecture.md that a folder of src/ includes only those below it.

# From the top down. "ibnem" is include/ibnem, whose types the streams use.
readonly LAYERS=(tools transport connection stream ibnem hca flow memory verbs wire support)

# Prints the folders whose headers the folder $1 may include.
folders_open_to() {
    local all=" ${LAYERS[*]} "
    case $1 in
    netmod | ibnem) echo ibnem ;;
    sim) echo sim ;;
    *) [[ $all != *" $1 "* ]] || echo "$1 ${all#*" $1 "}" ;;
    esac
}

# includes_point_down FILE: names each include of FILE, a path from the top folder, that does not.
includes_point_down() {
    local file=$1 folder open header status=0
    folder=${file#*/} folder=${folder%%/*}
    [[ $file != src/tools/ibnem_sim.cpp ]] || folder=sim
    open=$(folders_open_to "$folder")
    [[ $open ]] || { echo "$folder is not among the layers of maint/lib/layers.sh" && return 1; }
    while read -r header; do
        case $header in
        *..*) ;;
        mpi*.h) [[ $folder != netmod && $file != src/tools/qualify/* ]] || continue ;;
        */*)
            [[ -d src/${header%%/*} || $header == ibnem/* ]] || continue
            [[ " $open " != *" ${header%%/*} "* ]] || continue ;;
        *) continue ;;
        esac
        echo "$file includes $header, but $folder may include only: $open"
        status=1
    done < <(sed -nE 's/^\s*#\s*include\s*["<]([^">]+)[">].*/\1/p' "$file")
    return $status
}

# glue_calls_point_down FILE: names what FILE uses of the files that follow it in ib_impl.h.
glue_calls_point_down() {
    [[ $1 == src/netmod/*.c ]] || return 0
    awk -v file="${1##*/}" '
        NR == FNR && /^\/\* ib_[a-z_]+\.c \*\/$/ { above = listed; listed = listed || $2 == file; owner = $2 }
        {
            for (rest = $0; match(rest, /MPID_nem_ib_[a-z_]+/); rest = substr(rest, RSTART + RLENGTH)) {
                name = substr(rest, RSTART, RLENGTH)
                if (NR == FNR && !(name in owners)) owners[name] = above ? owner : ""
                if (NR != FNR && owners[name]) { print file, "uses", name, "of", owners[name]; bad = 1 }
            }
        }
        END { if (!listed) print file, "is not listed in ib_impl.h"; exit bad || !listed }
    ' "${1%/*}/ib_impl.h" "$1"
}

keeps_to_its_layer() { includes_point_down "$1" && glue_calls_point_down "$1"; }
