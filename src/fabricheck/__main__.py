from fabricheck.cli.main import main

main()
