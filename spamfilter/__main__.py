import os


def main() -> None:
    # Must be set before NumPy loads. Our arrays are small: more threads only cost time to start,
    # make forking unsafe, and could sum in another order.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from spamfilter.cli import run

    run()


if __name__ == "__main__":
    main()
