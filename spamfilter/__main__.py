import atexit
import gc
import os


def main() -> None:
    # Must be set before NumPy loads. Our arrays are small: more threads only cost time to start,
    # make forking unsafe, and could sum in another order.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # By default the garbage collector walks all imported objects often, and again at exit.
    gc.disable()  # until the command is loaded
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        from spamfilter.cli import run
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    run()


if __name__ == "__main__":
    main()
