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
        mpi*.h) [[ $folder != netmod ]] || continue ;;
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
