from gemsbok.cli import main

main()
