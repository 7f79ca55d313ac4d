from goalguard.cli.main import main

main()
