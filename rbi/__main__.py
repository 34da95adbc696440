from rbi.cli import main

main()
