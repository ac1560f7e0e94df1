"""Each workload in tf.data, plain and tuned."""

import tensorflow as tf
from workloads import BATCH, CLASSES, LIST_KEYS, SCALAR_KEYS, clips, files, stems


def pipeline(name, tuned):
    D, A, Fix, n = tf.data.Dataset, tf.data.AUTOTUNE, tf.io.FixedLenFeature, BATCH[name]
    par = A if tuned else None

    def parsed(which, spec, post, shuffle=1000):
        raw = tf.data.TFRecordDataset(files(which), buffer_size=1 << 22 if tuned else None).shuffle(shuffle).repeat()
        if tuned:
            return raw.batch(n).map(lambda x: post(tf.io.parse_example(x, spec)), A)
        return raw.map(lambda x: post(tf.io.parse_single_example(x, spec))).batch(n)

    lead = [-1] if tuned else []
    pixels = lambda x, *s: tf.reshape(tf.io.decode_raw(x, tf.uint8), lead + list(s))
    S = Fix([], tf.string)
    if name == "semi":
        ds = D.zip(
            parsed(
                "paired",
                {"image": S, "mask": S},
                lambda e: (pixels(e["image"], 128, 128, 3), pixels(e["mask"], 128, 128)),
            ),
            parsed("images", {"image": S}, lambda e: pixels(e["image"], 128, 128, 3)),
            parsed("masks", {"mask": S}, lambda e: pixels(e["mask"], 128, 128)),
        )
    elif name == "mixup":
        spec = {"filename": S, "times": Fix([2], tf.float32), "data": Fix([1, 64, 96], tf.float32), "labels": S}

        def post(e):
            ids = tf.strings.to_number(tf.strings.split(e["labels"], "#"), tf.int32)
            ids = ids.to_tensor(-1) if tuned else ids
            return e["data"], tf.reduce_max(tf.one_hot(ids, CLASSES), -2)

        def mix(a, b):
            g = tf.random.gamma([2, n], 0.4)
            lam = g[0] / (g[0] + g[1])
            x, y = lam[:, None, None, None], lam[:, None]
            return x * a[0] + (1 - x) * b[0], y * a[1] + (1 - y) * b[1]

        ds = D.zip(parsed("train", spec, post, 10000), parsed("aug", spec, post)).map(mix, par)
    elif name == "stems":
        rows = stems()
        sig = {k: tf.TensorSpec([None, 128], tf.float32) for k in rows[0]}
        ds = D.from_generator(lambda: iter(rows), output_signature=sig)
        ds = (ds.cache() if tuned else ds).shuffle(1000).repeat().padded_batch(n)
    elif name == "product":
        spec = {"image": S, "label": Fix([], tf.int64)}
        post = lambda e: (pixels(e["image"], 28, 28), e["label"])
        if tuned:  # both sides parsed into memory; the 15M pair numbers permuted each epoch
            a, b = (
                post(tf.io.parse_example(next(iter(tf.data.TFRecordDataset(files(w)).batch(10**4))), spec))
                for w in ("left", "right")
            )
            take = lambda side, i: tuple(tf.gather(t, i) for t in side)
            order = lambda _: D.from_tensor_slices(
                tf.reshape(tf.random.shuffle(tf.range(15_000_000))[: 15_000_000 // n * n], [-1, n])
            )
            ds = D.range(1).repeat().flat_map(order).map(lambda i: (take(a, i // 5000), take(b, i % 5000)), A)
        else:
            one = lambda w: tf.data.TFRecordDataset(files(w)).map(lambda x: post(tf.io.parse_single_example(x, spec)))
            right = one("right")
            ds = one("left").flat_map(lambda *a: right.map(lambda *b: (a, b))).shuffle(10000).batch(n)
    elif name == "generator":
        ds = D.from_generator(clips, output_signature=(tf.TensorSpec([32, 32, 3, 8]),) * 2).batch(n)
    elif name in ("ragged", "interleave", "gzip"):
        spec = {
            **dict.fromkeys(LIST_KEYS, tf.io.RaggedFeature(tf.int64)),
            **dict.fromkeys(SCALAR_KEYS, Fix([], tf.int64)),
        }
        if name == "ragged":
            ds = parsed("sessions", spec, lambda e: e, 10000)
        else:
            if name == "gzip":
                raw = tf.data.TFRecordDataset(files("gzipped"), "GZIP", buffer_size=1 << 22)
            else:  # handing single records between threads costs more than it gains, so the readers are not parallel
                raw = (
                    D.list_files(files("sessions"))
                    .interleave(lambda f: tf.data.TFRecordDataset(f, buffer_size=1 << 20), 16)
                    .shuffle(1000)
                )
            ds = raw.repeat().batch(n).map(lambda x: tf.io.parse_example(x, spec), par)
    elif name == "padded":  # the code that plait runs, line for line
        spec = {
            **dict.fromkeys(LIST_KEYS, tf.io.FixedLenSequenceFeature([], tf.int64, True)),
            **dict.fromkeys(SCALAR_KEYS, Fix([], tf.int64)),
        }
        ds = tf.data.TFRecordDataset(files("sessions")).shuffle(10000).repeat()
        ds = ds.map(lambda x: tf.io.parse_single_example(x, spec)).padded_batch(n)
    elif name == "crop":

        def crop(x):
            e = tf.io.parse_single_example(x, {"image": S, "label": Fix([], tf.int64)})
            start, size, _ = tf.image.sample_distorted_bounding_box(
                tf.io.extract_jpeg_shape(e["image"]),
                tf.zeros([1, 0, 4]),
                min_object_covered=0,
                area_range=(0.08, 1),
                max_attempts=10,
                use_image_if_no_bounding_boxes=True,
            )
            image = tf.io.decode_and_crop_jpeg(
                e["image"], tf.concat([start[:2], size[:2]], 0), 3, dct_method="INTEGER_FAST", fancy_upscaling=False
            )
            return tf.image.random_flip_left_right(tf.cast(tf.image.resize(image, [224, 224]), tf.uint8)), e["label"]

        ds = tf.data.TFRecordDataset(files("photos")).shuffle(1000).repeat().map(crop, par).batch(n)
    elif name in ("clicks", "single"):
        spec = {
            **{f"f{k}": Fix([], tf.float32) for k in range(13)},
            **{f"c{k}": Fix([], tf.int64) for k in range(26)},
            "label": Fix([], tf.int64),
        }
        if name == "clicks":
            ds = parsed("clicks", spec, lambda e: e, 10000)
        else:  # the code that plait runs, line for line
            ds = tf.data.TFRecordDataset(files("clicks")).shuffle(10000).repeat()
            ds = ds.map(lambda x: tf.io.parse_single_example(x, spec)).batch(n)
    elif name == "photos":

        def decode(x):
            e = tf.io.parse_single_example(x, {"image": S, "label": Fix([], tf.int64)})
            image = tf.io.decode_jpeg(
                e["image"], 3, **({"dct_method": "INTEGER_FAST", "fancy_upscaling": False} if tuned else {})
            )
            return tf.cast(tf.image.resize(image, [224, 224]), tf.uint8), e["label"]

        ds = tf.data.TFRecordDataset(files("photos")).shuffle(1000).repeat().map(decode, par).batch(n)
    return ds.prefetch(A) if tuned else ds
