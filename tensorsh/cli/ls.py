"""`tensorsh ls`: what a file holds, from its headers alone or with statistics."""

from __future__ import annotations

from typing import Any

from tensorsh.cli import UsageError, inputs, output
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Unsupported
from tensorsh.files.metadata import summary
from tensorsh.files.reports import CollectionStatistics, listing
from tensorsh.render.reports.listings import collection_statistics_layout, listing_layout


def main(arguments: list[str]) -> int:
    parser = inputs.file_parser("ls", "FILE", "List tensors, with their dtypes, shapes and sizes.")
    parser.add_argument("path", metavar="FILE", help="a file, a sharded index or a folder")
    parser.add_argument("--stats", action="store_true", help="read the values too")
    options = parser.parse_args(arguments)
    if options.cluster and not options.stats:
        raise UsageError("--cluster is for --stats", "a plain listing reads only the headers")
    with output.as_misuse():
        (collection,) = inputs.opened(options, options.path)
        collection = collection.matching(options.only) if options.only else collection
        found = None
        if options.stats:
            from tensorsh.diagnosis.checkpoints.statistics import of_collection

            found = of_collection(collection, inputs.workers(options))
    if options.json:
        output.show_json(_described(collection, found))
    elif found:
        output.show(options, lambda display: collection_statistics_layout(found, display))
    else:
        output.show(options, lambda display: listing_layout(listing(collection), display))
    return 0


def _described(collection: Collection, found: CollectionStatistics | None) -> dict[str, Any]:
    figures = {x.name: x.fields() for x in found.tensors} if found else {}
    tensors = [
        {"name": x.name, "dtype": "", "shape": x.shape, "size": x.size, "nbytes": x.nbytes}
        | figures.get(x.name, {})
        | {"dtype": x.stored_as, "readable": not isinstance(x, Unsupported)}
        for x in collection
    ]
    totals = listing(collection)
    return {
        **(found.fields() if found else {}),
        "size": totals.size,
        "nbytes": totals.nbytes,
        "tensors": tensors,
        "metadata": {
            key: summary(value) if isinstance(value, tuple) else value
            for key, value in collection.metadata.items()
        },
        "omitted": collection.omitted,
    }
