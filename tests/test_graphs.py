"""The stock GraphFrames client, beside NetworkX, naive references and published results."""

import random
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest
from conftest import ROOT

from firesteel.graph import n_degree_association

FILES = ROOT.parent / "shared/files"
needs_files = pytest.mark.skipif(not FILES.exists(), reason="the public graphs are not here")
# Ids with no gaps, ids with gaps, and strings are each numbered in their own way.
NAMINGS = {"dense": lambda n: n + 5, "sparse": lambda n: n * n - 50, "text": lambda n: f"v{n:04}"}


def graph_of(spark, vertices, edges):
    from graphframes import GraphFrame

    kind = "string" if any(isinstance(vertex, str) for vertex in vertices) else "long"
    weight = ", weight double" if edges and len(edges[0]) > 2 else ""
    return GraphFrame(
        spark.createDataFrame([(vertex, f"of {vertex}") for vertex in vertices], f"id {kind}, name string"),
        spark.createDataFrame(edges, f"src {kind}, dst {kind}{weight}"),
    )


def random_graph(spark, naming="dense", vertices=2500, edges=4000, seed=1):
    """It has loops, repeated edges and vertices with no edges, and more than one block."""
    chance, ids = random.Random(seed), [NAMINGS[naming](number) for number in range(vertices)]
    pairs = [
        (ids[int(vertices * chance.random() ** 3)], ids[int(vertices * chance.random() ** 2)]) for _ in range(edges)
    ]
    reference = nx.MultiDiGraph(pairs)
    reference.add_nodes_from(ids)
    return graph_of(spark, ids, pairs), reference


def column(frame, name):
    return {row.id: row[name] for row in frame.collect()}


def groups(labels):
    members = defaultdict(set)
    for vertex, label in labels.items():
        members[label].add(vertex)
    return set(map(frozenset, members.values()))


def simple(reference):
    graph = nx.Graph(reference)
    graph.remove_edges_from(nx.selfloop_edges(graph))
    return graph


@pytest.mark.parametrize("naming", NAMINGS)
def test_algorithms_agree_with_networkx(spark, naming):
    from pyspark import StorageLevel

    graph, reference = random_graph(spark, naming)
    first, second = sorted(reference)[:2]
    components = graph.connectedComponents()
    assert components.columns == ["id", "name", "component"]
    assert groups(column(components, "component")) == set(map(frozenset, nx.weakly_connected_components(reference)))
    assert column(graph.connectedComponents(useLabelsAsComponents=True), "component")[first] == first
    strong = groups(column(graph.stronglyConnectedComponents(10), "component"))
    assert strong == set(map(frozenset, nx.strongly_connected_components(reference)))
    assert column(graph.triangleCount(StorageLevel.MEMORY_ONLY), "count") == nx.triangles(simple(reference))
    assert column(graph.k_core(), "kcore") == nx.core_number(simple(reference))
    for is_directed, paths in ((True, reference), (False, simple(reference))):
        lengths = {goal: nx.shortest_path_length(paths, target=goal) for goal in (first, second)}
        expected = {vertex: {goal: to[vertex] for goal, to in lengths.items() if vertex in to} for vertex in reference}
        assert column(graph.shortestPaths([first, second], is_directed=is_directed), "distances") == expected
    chosen = set(column(graph.maximal_independent_set(), "selected"))
    assert nx.is_dominating_set(simple(reference), chosen) and not simple(reference).subgraph(chosen).edges


def test_page_rank_converges_to_networkxs(spark):
    graph, reference = random_graph(spark)
    expected = {
        vertex: len(reference) * rank for vertex, rank in nx.pagerank(reference, tol=1e-14, max_iter=999).items()
    }
    for stop in ({"maxIter": 120}, {"tol": 1e-9}):
        assert column(graph.pageRank(**stop).vertices, "pagerank") == pytest.approx(expected, rel=1e-5)
    personal = [nx.pagerank(reference, personalization={source: 1}, tol=1e-14, max_iter=999) for source in (5, 9)]
    assert column(graph.pageRank(sourceId=5, tol=1e-12).vertices, "pagerank") == pytest.approx(personal[0], abs=1e-7)
    both = column(graph.parallelPersonalizedPageRank(sourceIds=[5, 9], maxIter=120).vertices, "pageranks")
    for place, expected in enumerate(personal):
        assert {vertex: ranks[place] for vertex, ranks in both.items()} == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("naming", ["dense", "text"])
def test_association_is_the_naive_one(spark, naming):
    chance, name = random.Random(2), NAMINGS[naming]
    edges = [
        (name(chance.randrange(1500)), name(chance.randrange(1500)), chance.randint(1, 4) / 4) for _ in range(6000)
    ]

    def strongest(entries):
        by_vertex = defaultdict(list)
        for origin, vertex, weight in sorted(entries, key=lambda entry: (-entry[2], entry[0])):
            by_vertex[vertex].append((origin, weight))
        return {vertex: origins[:3] for vertex, origins in by_vertex.items()}

    known = strongest(edges)
    for _ in range(2):
        sums = Counter()
        for src, dst, edge in edges:
            for origin, weight in known.get(src, []):
                if origin != dst:
                    sums[origin, dst] += weight * edge
        known = strongest((*ends, weight) for ends, weight in sums.items())
    found = n_degree_association(graph_of(spark, [edges[0][0]], edges).edges, top_k=3)
    assert found.columns == ["origin", "vertex", "weight"]
    assert sorted(map(tuple, found.collect())) == sorted((x, v, w) for v, kept in known.items() for x, w in kept)


def test_association_is_a_table_function(spark):
    edges = "SELECT * FROM VALUES (1, 2, 0.5), (2, 3, 0.5), (2, 1, 1) AS t(src, dst, weight)"
    assert spark.sql(f"SELECT * FROM n_degree_association(TABLE({edges}), hops => 2)").collect() == [(1, 3, 0.25)]


def test_paths_and_cycles(spark):
    graph, reference = random_graph(spark, vertices=14, edges=24, seed=5)
    plain, goal = (
        nx.DiGraph(reference),
        max(nx.descendants(reference, 5), key=lambda to: nx.shortest_path_length(reference, 5, to)),
    )
    found = graph.bfs("id = 5", f"id = {goal}")
    assert found.columns[:3] == ["from", "e0", "v1"] and found.columns[-1] == "to"
    assert {tuple(step.id for step in row[::2]) for row in found.collect()} == set(
        map(tuple, nx.all_shortest_paths(plain, 5, goal))
    )
    assert graph.bfs("id = 5", "id = 5").columns == ["from", "to"]
    assert graph.bfs("id = 5", f"id = {goal}", maxPathLength=1).count() == 0
    paths = {tuple(row.path) for row in graph.all_paths("id = 5", f"id = {goal}", max_path_length=6).collect()}
    assert paths == set(map(tuple, nx.all_simple_paths(plain, 5, goal, cutoff=6)))
    cycles = [
        cycle[cycle.index(min(cycle)) :] + cycle[: cycle.index(min(cycle)) + 1] for cycle in nx.simple_cycles(plain)
    ]
    assert sorted(row.found_cycles for row in graph.detectingCycles().collect()) == sorted(cycles)


def test_motifs(spark):
    edges = [(1, 2), (2, 1), (2, 3), (3, 4)]
    graph = graph_of(spark, [1, 2, 3, 4, 5], edges)

    def ids(pattern, *names):
        return sorted(map(tuple, graph.find(pattern).select(*(f"{name}.id" for name in names)).collect()))

    assert graph.find("(a)-[e]->(b); (b)-[f]->(c)").columns == ["a", "e", "b", "f", "c"]
    assert ids("(a)-[]->(b); (b)-[]->(a)", "a", "b") == ids("(a)<-[]->(b)", "a", "b") == [(1, 2), (2, 1)]
    assert ids("(a)-[]->(b); !(b)-[]->(a)", "a", "b") == ids("(b)<-[]-(a); !(a)<-[]-(b)", "a", "b") == [(2, 3), (3, 4)]
    assert ids("(a); !(a)-[]->()", "a") == [(4,), (5,)]
    assert ids("(a)-[e]-(b)", "a", "b") == sorted(edges + [(b, a) for a, b in edges])
    two = [(a, d) for a, b in edges for c, d in edges if b == c]
    assert ids("(a)-[e*2]->(b)", "a", "b") == sorted(two)
    assert ids("(a)-[e*1..2]->(b)", "a", "b") == sorted(edges + two)
    for pattern in ("()-[]->()", "!(a)-[e]->(b)", "(a)-[a]->(b)", "(a`)-[]->(b)", "(a)-[*1..999]->(b)"):
        with pytest.raises(Exception, match="INVALID_MOTIF"):
            graph.find(pattern)


def test_messages_of_expressions(spark):
    from graphframes.lib import AggregateMessages
    from pyspark.sql import functions as F

    graph = graph_of(spark, [1, 2, 3, 4], [(1, 2, 1.0), (2, 3, 1.5), (1, 3, 5.0)])
    total = F.sum(AggregateMessages.msg).alias("total")
    heard = graph.aggregateMessages([total], sendToSrc=[AggregateMessages.dst["id"]], sendToDst=["src.id"])
    assert column(heard, "total") == {1: 5, 2: 4, 3: 3}
    assert shortest_weighted(graph, 1) == {1: 0, 2: 1, 3: 2.5, 4: float("inf")}
    assert graph.triplets.columns == ["src", "edge", "dst"]
    assert graph.filterEdges("weight > 2").dropIsolatedVertices().vertices.count() == 2
    assert graph.filterVertices(F.col("id") > 1).edges.select("src", "dst").collect() == [(2, 3)]
    costs = graph.aggregate_neighbors(
        F.col("id") == 1,
        ["cost"],
        [F.lit(0.0)],
        ["cost + edge_attributes.weight"],
        target_condition="dst_attributes.id = 3",
    )
    assert sorted(costs.collect()) == [(3, 1, 5.0), (3, 2, 2.5)]


def shortest_weighted(graph, source):
    from pyspark.sql import functions as F

    pregel = graph.pregel
    offer = pregel.src("cost") + pregel.edge("weight")
    first = F.when(F.col("id") == source, 0.0).otherwise(float("inf"))
    pregel.setMaxIter(50).setEarlyStopping(True).withVertexColumn("cost", first, F.least("cost", pregel.msg()))
    return column(
        pregel.sendMsgToDst(F.when(offer < pregel.dst("cost"), offer)).aggMsgs(F.min(pregel.msg())).run(), "cost"
    )


def test_communities_and_ratings(spark):
    cliques = [(a, b, 1.0) for group in (range(6), range(6, 12)) for a in group for b in group if a < b]
    graph, halves = graph_of(spark, range(12), [*cliques, (0, 6, 0.01)]), {frozenset(range(6)), frozenset(range(6, 12))}
    assert groups(column(graph.powerIterationClustering(2, 10, "weight"), "cluster")) == halves
    assert groups(column(graph.labelPropagation(5), "label")) == halves
    assert groups(column(graph.neighborhood_aware_cdlp(4, is_directed=False), "label")) == halves
    ratings = graph_of(spark, range(12), [(a, b, 1.0 + 3 * ((a + b) % 2)) for a in range(6) for b in range(6, 12)])
    model = {row.id: row for row in ratings.svdPlusPlus(rank=3, maxIter=400, gamma2=0.02)[0].collect()}
    for user, item, rating in ratings.edges.collect():
        fit = sum(p * q for p, q in zip(model[user].column2, model[item].column1, strict=True))
        assert 2.5 + model[user].column3 + model[item].column3 + fit == pytest.approx(rating, abs=0.1)


def test_empty_graphs_work_and_bad_ones_are_refused(spark):
    from pyspark import StorageLevel

    for graph in (graph_of(spark, [], []), graph_of(spark, [1, 7], [])):
        results = graph.pageRank(maxIter=2).vertices, graph.connectedComponents(), graph.shortestPaths([1])
        for result in (*results, graph.triangleCount(StorageLevel.MEMORY_ONLY), graph.k_core()):
            assert result.count() == graph.vertices.count()
    bad = {"UNKNOWN_VERTEX": ([1, 2], [(1, 3)]), "NULL_ID": ([1, None], []), "DUPLICATE_ID": ([1, 1], [])}
    for condition, (vertices, edges) in bad.items():
        with pytest.raises(Exception, match=condition):
            graph_of(spark, vertices, edges).pageRank(maxIter=1)


def test_a_plain_connect_client_runs_graphs(server):
    graph = graph_of(server.connect(), [1, 2, 3], [(3, 2)])
    assert column(graph.connectedComponents(), "component") == {1: 1, 2: 2, 3: 2}


def test_an_executor_may_die_between_algorithms(shell):
    source = """
        import os, signal
        from graphframes import GraphFrame
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.getOrCreate()
        edges = spark.range(400_000).selectExpr("id % 50000 AS src", "id * id % 49999 AS dst")
        graph = GraphFrame(spark.range(50_000), edges)
        def ranks():
            return graph.pageRank(maxIter=5).vertices.orderBy("id").collect()
        before = ranks()
        os.kill(spark.sparkContext.parallelize([0], 1).map(lambda _: os.getppid()).first(), signal.SIGKILL)
        print(ranks() == before)
    """
    assert shell.submit(source, "--master", "local-cluster[2,1,512]") == "True\n"


def published(name, parse):
    lines = (FILES / "graphalytics" / name).read_text().splitlines()
    return [tuple(parse(word) for word in line.split()) for line in lines if line.strip()]


@needs_files
@pytest.mark.parametrize("kind", ["dir", "undir"])
def test_graphalytics(spark, kind):
    def load(algorithm, once=False):
        lists = published(f"{algorithm}-{kind}-input", int)
        edges = [(vertex, to) for vertex, *others in lists for to in others if not (once and to < vertex)]
        expected = {int(vertex): value for vertex, value in published(f"{algorithm}-{kind}-output", float)}
        return graph_of(spark, list(expected), edges), expected

    graph, expected = load("wcc")
    assert groups(column(graph.connectedComponents(), "component")) == groups(expected)
    graph, expected = load("cdlp", once=kind == "undir")
    assert column(graph.labelPropagation(5), "label") == expected
    graph, expected = load("bfs")
    distances = column(graph.as_reversed().shortestPaths([1]), "distances")
    assert {vertex: found.get(1, 2.0**63) for vertex, found in distances.items()} == expected
    graph, expected = load("pr")
    # Graphalytics gives back the rank of vertices with no edges in each iteration, and GraphFrames only at the end.
    for iterations, within in ((14 if kind == "dir" else 26, {"abs": 1e-4}), (100, {"rel": 1e-4})):
        ranks = column(graph.pageRank(maxIter=iterations).vertices, "pagerank")
        assert {vertex: rank / len(ranks) for vertex, rank in ranks.items()} == pytest.approx(expected, **within)
    edges = [(int(src), int(dst), weight) for src, dst, weight in published(f"sssp-{kind}-input.e", float)]
    edges += [(dst, src, weight) for src, dst, weight in edges] if kind == "undir" else []
    expected = {int(vertex): cost for vertex, cost in published(f"sssp-{kind}-output", float)}
    assert shortest_weighted(graph_of(spark, list(expected), edges), 1) == pytest.approx(expected)


@needs_files
def test_facebook_has_its_published_triangles(spark):
    from graphframes import GraphFrame
    from pyspark import StorageLevel

    edges = spark.read.csv(str(FILES / "graphs/facebook_combined.txt"), "src long, dst long", sep=" ", comment="#")
    counts = GraphFrame(spark.range(4039), edges).triangleCount(StorageLevel.MEMORY_ONLY)
    assert sum(column(counts, "count").values()) == 3 * 1_612_010


def test_the_example_suggests_friends_of_friends(shell):
    edges = shell.write("edges.txt", "\ufeff# who knows whom\r\nann bob\r\nbob,cy\r\n\r\ncy\tdee\r\n")
    output = shell.run("firesteel", "submit", ROOT / "examples/friends_of_friends.py", edges)
    assert output.splitlines() == ["cy may know ann", "ann may know cy", "bob may know dee", "dee may know bob"]


@pytest.mark.parametrize("naming", ["sparse", "text"])
def test_hyper_anf_sketches_the_ends_of_paths(spark, naming):
    graph, reference = random_graph(spark, naming, vertices=60, edges=90)
    counts = [f"hll_sketch_estimate(hop_{hop})" for hop in range(4)] + ["hll_sketch_estimate(hll_union(hop_0, hop_3))"]
    sketches = graph.hyper_anf(n_hops=3, lg_nom_entries=14, edge_filter="src != dst")
    reference.remove_edges_from(list(nx.selfloop_edges(reference)))
    expected = {}
    for vertex in (vertex for vertex in reference if reference.out_degree(vertex)):
        ends = [{vertex}]
        for _ in range(3):
            ends.append({target for source in ends[-1] for target in reference.successors(source)})
        expected[vertex] = (*map(len, ends), len(ends[0] | ends[3]))
    assert {row[0]: row[1:] for row in sketches.selectExpr("id", *counts).collect()} == expected


def embeddings_of(graph, prepare):
    from graphframes.graphframe import RandomWalkEmbeddings

    prepare(model := RandomWalkEmbeddings(graph))
    return {row.id: row.embedding.toArray() for row in model.run().collect()}


def test_hash2vec_weighs_each_context_and_adds_the_neighbours_mean(spark, tmp_path):
    spark.createDataFrame([([1, 2, 3, 4],), ([1, 2],)], "random_walk array<long>").write.parquet(f"{tmp_path}/w")
    graph = graph_of(spark, [1, 2, 3, 4], [(1, 2), (1, 3)])

    def run(adds_neighbours=False, **options):
        def prepare(model):
            model.use_cached_random_walks(f"{tmp_path}/w")
            model.set_hash2vec(context_size=2, embeddings_dim=4096, gaussian_sigma=2.0, **options)
            model.set_neighbors_aggregation() if adds_neighbours else model.unset_neighbors_aggregation()

        return embeddings_of(graph, prepare)

    raw, near, far = run(l2_norm=False), np.exp(-1 / 4), np.exp(-1)
    weights = {1: [far, 2 * near], 2: [far, near, 2 * near], 3: [far, near, near], 4: [far, near]}
    for vertex, vector in raw.items():
        assert len(vector) == 4096 and sorted(abs(vector[vector != 0])) == pytest.approx(weights[vertex])
    # Vertices 1 and 4 both have 2 and 3 in their context, which each always fall on one element with one sign.
    assert (np.sign(raw[1]) == np.sign(raw[4])).all()
    norms = {vertex: np.linalg.norm(vector) for vertex, vector in raw.items()}
    own = {it: np.append(raw[it] / (norm + 1e-6), np.log(norm + 1) / 64) for it, norm in norms.items()}
    means = {1: (own[2] + own[3]) / 2, 2: own[1], 3: own[1], 4: 0 * own[4]}
    for vertex, vector in run(adds_neighbours=True).items():
        assert np.allclose(vector, np.append(own[vertex], means[vertex]))


@pytest.mark.parametrize("method", ["set_hash2vec", "set_word2vec"])
def test_embeddings_from_random_walks_tell_communities_apart(spark, method):
    reference = nx.relabel_nodes(nx.connected_caveman_graph(3, 8), lambda number: f"{number // 8}-{number}")
    graph = graph_of(spark, list(reference), list(reference.edges))

    def prepare(model):
        model.set_rw_model("unused", num_walks_per_node=20, num_batches=2, walks_per_batch=6)
        getattr(model, method)(embeddings_dim=128)

    found = embeddings_of(graph, prepare)
    assert set(found) == set(reference)
    for vertex, vector in found.items():
        nearest = min(set(found) - {vertex}, key=lambda other: np.linalg.norm(found[other] - vector))
        assert nearest[0] == vertex[0]
