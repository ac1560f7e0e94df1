"""``python -m plait``."""

if __name__ == "__main__":
    from plait._cli import main

    main(prog_name="plait")
