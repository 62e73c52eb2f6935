"""Register the layouts of collections and their reports.

They are defined apart from this, because `tensorsh ls` uses them without NumPy.
"""

from tensorsh.files.collection import Collection
from tensorsh.files.reports import CollectionStatistics, Difference, Fits, Listing, Statistics
from tensorsh.render.reports import differences, listings
from tensorsh.render.values import layout

layout.register(Collection, listings.collection_layout)
layout.register(Listing, listings.listing_layout)
layout.register(Statistics, listings.statistics_layout)
layout.register(CollectionStatistics, listings.collection_statistics_layout)
layout.register(Fits, listings.fits_layout)
layout.register(Difference, differences.difference_layout)
