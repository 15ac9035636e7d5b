"""Cluster the indexed shapes by their embeddings. Usage: python embeddings.py CLUSTER_COUNT"""

import sys

from sklearn.cluster import KMeans

import shapedex

cluster_count = int(sys.argv[1])

with shapedex.Library.open() as library:
    embeddings = library.embeddings()
    path_by_id = {shape.id: shape.paths[0] for shape in library.shapes.list()}

labels = KMeans(cluster_count, n_init=10, random_state=0).fit_predict(embeddings.vectors)
for label, shape_id in sorted(zip(labels, embeddings.ids, strict=True)):
    print(label, path_by_id[shape_id])
