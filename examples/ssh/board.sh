#!/bin/sh
# board.sh upload|run|remove DEVICE SETUP_ID [FILE...]
# Files are sent through stdin and stdout, so the board's shell never parses their names.
set -eu
action=$1 device=$2 directory="\${TMPDIR:-/tmp}/goldrun-$3"

run_on_board() {
    ssh -F ssh_config -- "$device" "$1"
}

case $action in
    upload) run_on_board "mkdir $directory && cat > $directory/model.onnx" < "$4" ;;
    # Delete the previous output first, so that a stale file is never returned.
    run) run_on_board "cd $directory && rm -f output.npz && cat > input.npz &&
        infer model.onnx input.npz output.npz >&2 && cat output.npz" < "$4" > "$5" ;;
    remove) run_on_board "rm -rf $directory" ;;
esac
