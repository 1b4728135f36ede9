"""Measures how far one model's predictions, or its embeddings, are from another's."""

import argparse
import json

from narrowcast._models import calls, commands
from narrowcast._models.evaluate.table import figures_table


def main() -> None:
    parser = argparse.ArgumentParser("narrowcast evaluate", description=__doc__)
    for name, what in (("original", "a folder or a hub name"), ("other", "the same")):
        parser.add_argument(name, type=commands.not_empty, metavar=name.upper(), help=what)
    commands.add_sampling_options(parser, calls.EVALUATE_SAMPLES)
    options = vars(commands.parse_with_sampling(parser))
    as_json = options.pop("json")
    with commands.running(parser.prog):
        figures = calls.evaluate(**options)
    print(json.dumps(figures) if as_json else figures_table(figures))


if __name__ == "__main__":
    main()
