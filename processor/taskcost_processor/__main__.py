"""The `taskcost` command."""

import sys


def main() -> None:
    from taskcost_processor.errors import StoreUnavailable, UserError

    try:
        from taskcost_processor.cli import app

        app(prog_name="taskcost")
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("taskcost"):
            raise
        extra = "postgres" if (error.name or "").startswith("psycopg") else "processor"
        sys.exit(
            f"taskcost: this needs {error.name}, which the `{extra}` extra brings: pip install 'taskcost[{extra}]'"
        )
    except (UserError, StoreUnavailable) as error:
        sys.exit(f"taskcost: {error}")


if __name__ == "__main__":
    main()
