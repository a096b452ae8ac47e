# Checks ONNX models on two boards. See docs/boards.md.
models: [models/]
timeout: 60
targets:
  board:
    runtime: command
    devices: [board-1, board-2]
    setup: [./board.sh, upload, "{device}", "{setup_id}", "{model}"]
    command: [./board.sh, run, "{device}", "{setup_id}", "{input}", "{output}"]
    teardown: [./board.sh, remove, "{device}", "{setup_id}"]
    exchange: npz
    retries: 3
