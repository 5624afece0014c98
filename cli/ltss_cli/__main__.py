from ltss_cli.app import main

main()
