from outfold.cli import main

main()
