from fastconv.cli import main

main()
