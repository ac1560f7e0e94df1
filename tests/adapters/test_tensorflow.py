import numpy as np
import pytest
from support import stream, values

import plait
from plait import Dataset, Ragged, TensorSpec
from plait.io import VarLenFeature, serialize_example

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def shuffled():
    return Dataset.range(8).shuffle(seed=0).batch(3)


def test_spec_and_cardinality_match_tf_data(tf):
    arrays = {"x": np.zeros((5, 2), np.float32), "pair": (np.arange(5), np.array([b"a"] * 5, object))}
    for build in (lambda ds: ds, lambda ds: ds.batch(2), lambda ds: ds.batch(2, True).repeat(), lambda ds: ds.take(0)):
        ours = plait.to_tensorflow(build(Dataset.from_tensor_slices(arrays)))
        theirs = build(tf.data.Dataset.from_tensor_slices(arrays))
        assert isinstance(ours, tf.data.Dataset)
        assert (ours.element_spec, int(ours.cardinality())) == (theirs.element_spec, int(theirs.cardinality()))
    assert plait.to_tensorflow(stream([1])).cardinality() == tf.data.UNKNOWN_CARDINALITY


def test_each_kind_of_leaf_has_its_form(tf):
    element = {"z": [b"a\0", b""], "text": "é", "one": b"b\0", "rows": Ragged(Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2])}
    (got,) = plait.to_tensorflow(Dataset.from_sequence([element]))
    assert list(got) == list(element)
    assert got["z"].numpy().tolist() == [b"a\0", b""]
    assert (got["text"].numpy(), got["one"].numpy()) == ("é".encode(), b"b\0")
    assert got["rows"].to_list() == [[[1], [2, 3]], []]


def test_variable_length_features_are_ragged_tensors(tf):
    records = Dataset.from_tensor_slices([serialize_example({"x": x}) for x in ([1], [2, 3], [4])])
    batches = plait.to_tensorflow(records.parse({"x": VarLenFeature(np.int64)}).batch(2))
    assert batches.element_spec == {"x": tf.RaggedTensorSpec([None, None], tf.int64, 1)}
    assert [batch["x"].to_list() for batch in batches] == [[[1], [2, 3]], [[4]]]


def test_only_a_loop_that_reads_takes_an_epoch(tf):
    ds = shuffled().map(lambda x: x)
    batches = plait.to_tensorflow(ds).prefetch(2)
    for epoch in range(3):
        iter(batches), len(batches)
        assert values(batches.as_numpy_iterator()) == values(ds.at_epoch(epoch))
    assert iter(ds).epoch == 3


@pytest.mark.parametrize("made", ["outside", "inside", "wholly inside"])
def test_each_call_of_a_tf_function_runs_the_next_epoch(tf, made):
    ds = shuffled()
    outside = plait.to_tensorflow(ds)

    @tf.function
    def epoch():
        seen = tf.zeros([0], tf.int64)
        for batch in outside if made == "outside" else plait.to_tensorflow(ds if made == "inside" else shuffled()):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(seen, tf.TensorShape([None]))])
            seen = tf.concat([seen, batch], 0)
        return seen

    for number in range(3):
        assert epoch().numpy().tolist() == np.concatenate(list(ds.at_epoch(number))).tolist()


def test_a_tf1_iterator_switches_between_training_and_validation(tf):
    v1, training, validation = tf.compat.v1, shuffled(), Dataset.range(100, 104).batch(3)
    with tf.Graph().as_default(), v1.Session() as session:
        sets = [plait.to_tensorflow(ds) for ds in (training, validation)]
        iterator = v1.data.Iterator.from_structure(
            v1.data.get_output_types(sets[0]), v1.data.get_output_shapes(sets[0])
        )
        starts, batch = [iterator.make_initializer(one) for one in sets], iterator.get_next()
        for epoch in range(2):
            for start, ds in zip(starts, (training, validation), strict=True):
                session.run(start)
                assert [session.run(batch).tolist() for _ in range(len(ds))] == values(ds.at_epoch(epoch))
                with pytest.raises(tf.errors.OutOfRangeError):
                    session.run(batch)


def test_the_inferred_spec_is_enforced_and_a_signature_loosens_it(tf):
    def grow(n):
        return np.zeros(2 + (n == 20), np.float32)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"element 20 .*\(3,\).*\(2,\).*output_signature"):
        list(plait.to_tensorflow(Dataset.range(30).map(grow)))
    assert len(list(plait.to_tensorflow(Dataset.range(30).map(grow, output_signature=TensorSpec([None]))))) == 30


def test_a_leaf_that_tensorflow_cannot_hold_is_refused_at_once(tf):
    with pytest.raises(TypeError, match=r"element\['x'\]"):
        plait.to_tensorflow(Dataset.range(2).map(lambda n: {"x": None}))
    with pytest.raises(TypeError, match="flat_map"):
        plait.to_tensorflow(Dataset.range(4).window(2))


def test_a_ranks_share_is_not_sharded_again(tf):
    options = plait.to_tensorflow(shuffled().distribute(2, 0)).options()
    assert options.experimental_distribute.auto_shard_policy == tf.data.experimental.AutoShardPolicy.OFF
