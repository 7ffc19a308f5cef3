"""Calls that are made while the interpreter is shutting down."""


def test_exit_handlers_work_and_daemon_threads_do_not_abort(fresh_process):
    code = """
        import atexit, threading, time

        x = np.ones(1 << 16, np.float32)
        double = tg.jit(lambda x: x * 2)
        double(x)
        started = threading.Barrier(4)

        def trace_for_ever(x):
            started.wait()
            while True:
                time.sleep(0.001)

        def repeat(action):
            started.wait()
            while True:
                action(x)

        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)  # so that each thread asks for the GIL after Python has begun to end

        for work in (
            lambda: repeat(double),
            lambda: repeat(double.reference),
            lambda: tg.jit(trace_for_ever)(x),
        ):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        # The threads keep this module's globals alive, but not another's.
        np.lingers = Lingers()
        atexit.register(lambda: print(tg.jit(lambda x: x * 2)(x)[0]))
    """
    assert fresh_process(code) == "2.0"
