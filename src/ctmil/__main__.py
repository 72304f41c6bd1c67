from ctmil.cli import main

main()
