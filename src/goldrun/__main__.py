from goldrun.cli.main import main

main()
