# Reads a callgrind dump of lockstep or exchange, written without compression. Prints its pattern, the
# instructions per message that belong to the MPI library, and the milliseconds per message. The
# library's are all but the program's, the adapter's, and those of what the adapter calls, such as memcpy.

function is_adapter(path) { return path ~ /\/libibnem-sim\.so$/ }

/^desc: Trigger: Client Request: / { pattern = $5; messages = $6; milliseconds = $7 }
/^ob=/ { object = substr($0, 4) }
/^cob=/ { callee = substr($0, 5) }
/^calls=/ { in_call = 1 }

/^[0-9]/ {
    if (in_call) {
        if (is_adapter(object) && callee != "" && !is_adapter(callee)) total -= $2
    } else if (!is_adapter(object) && object !~ /\/(lockstep|exchange)$/) {
        total += $2
    }
    in_call = 0
    callee = ""
}

END { if (messages) printf "%s %.1f %.4f\n", pattern, total / messages, milliseconds / messages }
