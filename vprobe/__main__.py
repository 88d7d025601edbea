"""python -m vprobe."""

from vprobe.cli import main

if __name__ == "__main__":
    main()
