"""`python -m jaxssp` is the `jaxssp` command."""

from jaxssp._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
