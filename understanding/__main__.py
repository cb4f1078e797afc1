from understanding.cli.main import main

main()
