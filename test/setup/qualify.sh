# shellcheck shell=bash disable=SC2154  # run sets the variables
# ibnem-qualify. Hosts that share two cores have no speed of their own, so none is judged by it.

# qualify STATUS HOSTS [ibnem-sim's options...]: leaves its JSON in $scratch/output.
qualify() {
    local status=0
    rm -rf "$scratch/report"
    timeout -k 5 600 "$prefix/bin/ibnem-sim" --name-hosts "${host_name-node}" "${@:3}" -- \
        "$prefix/bin/ibnem-qualify" --output "$scratch/report" --slow 0 --patience "${patience-10}" \
        --launcher "$prefix/bin/mpiexec ${LOCAL_JOB[*]} -n $2" || status=$?
    cp "$scratch/report/report.json" "$scratch/output"
    [[ $status == "$1" && $(ls "$scratch/report") == $'report.html\nreport.json' ]]
}

qualifies() {
    host_name='<i>&' qualify 0 3
    holds '.verdict == "ok" and (.steps | length == 10 and all(.result == "ok"))
        and (.speeds | length == 6 and all(.megabytes_per_second["1048576"] > 0))'
    grep -q '<th>&lt;i&gt;&amp;2<td' "$scratch/report/report.html"
    grep -q '<svg' "$scratch/report/report.html"
    refute grep -E '<i>|src=|href=|<script' "$scratch/report/report.html"
}

preset_qualifies() {
    patience=5 qualify 0 2 --preset "$1"
    holds '.steps[-2:] | map(.result) == ["ok", "skipped: not every node has a second path"]'
}

names_bad_ports() {
    patience=3 qualify 1 5 --set 1.0.2:state=down --set 2.0.2:subnet=9 --set 4.0.1:active_width=1x
    holds '[.findings[] | select(.verdict == "failed")
        | [.hosts[], .port, (.text | match("link is down|miswired|25 Gb/s, where 100").string)]]
        | sort == [["node1", "sim0:2", "link is down"], ["node2", "sim0:2", "miswired"],
            ["node4", "sim0:1", "25 Gb/s, where 100"]]'
}

names_a_dead_node() {
    qualify 1 3 --ports 1 --set 1:state=down
    holds '[.findings[] | select(.verdict == "failed")] | all(.hosts == ["node1"])
        and any(.port + .text | contains("sim0:1"))'
}

# refuses WORDS ARGUMENT...
refuses() {
    local status=0
    timeout 100 "$prefix/bin/ibnem-sim" -- "$prefix/bin/ibnem-qualify" -o "$scratch/new" "${@:2}" \
        >"$scratch/output" 2>&1 || status=$?
    cat "$scratch/output"
    said "$1"
    [[ $status == 2 && ! -e $scratch/new ]]
}

refuses_bad_input() {
    printf 'node1\n-oProxy=x\n' >"$scratch/hosts"
    refuses "hosts:2: '-oProxy=x' is no host name" --hosts "$scratch/hosts"
    refuses "cannot read the host file" --hosts "$scratch/absent"
    refuses "it takes two nodes" --launcher "$prefix/bin/mpiexec ${LOCAL_JOB[*]} -n 1"
    refuses "not every node ran" --launcher false
    refuses "is not empty" --output "$scratch"
}

check "ibnem-qualify passes a healthy cluster, and its report stands alone" qualifies
presets=(connectx)
[[ ${2-} != --full ]] ||
    mapfile -t presets < <("$prefix/bin/ibnem-sim" --list-presets | grep -o '^[a-z][a-z-]*')
for preset in "${presets[@]}"; do
    check "ibnem-qualify passes the preset $preset" preset_qualifies "$preset"
done
check "ibnem-qualify names a port that is down, one that is miswired and a slow one" names_bad_ports
check "ibnem-qualify names a node with no port" names_a_dead_node
check "ibnem-qualify refuses bad input" refuses_bad_input
check "ibnem-qualify's judgement" \
    env PYTHONPATH="$prefix/share/ibnem" python3 -B "$here/qualify_test.py"
