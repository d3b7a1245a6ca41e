"""The block of memory that every kernel of one target is given. It opens with a fault record."""

# Byte offsets. On the host: the thread pool and its size, the private tables, the queues of appends,
# and the callback that prints.
POOL, THREADS, TABLES, QUEUES, PRINTER = 256, 264, 272, 280, 288
# On the device: how many bytes of lines were sent, where they go, how many fit, and a count of replays.
SENT, LINES, LINES_ROOM, REPLAYS = 256, 264, 272, 280
# On the host: not zero once the running kernel should stop, and the two reasons.
INTERRUPT = 296
CTRL_C, OUT_OF_MEMORY = 1, 2
# On the host, under `debug`: the table of `routines.touches`.
TOUCHES = 304
# On the host, on a cache line of their own: what Ctrl-C stores in INTERRUPT just now, what it is to store
# during the main thread's kernels, that thread, Python's handler of SIGINT, and the handler last seen.
ARMED, WHEN_ARMED, MAIN_THREAD, PYTHON_HANDLER, SEEN_HANDLER = 320, 328, 336, 344, 352
# Under `trap_nan`: the words of `routines.infinities`.
INFINITIES, INFINITY_BITS = 384, 5
SIZE = INFINITIES + (8 << INFINITY_BITS)
# A site is a kernel's number shifted by this much, plus the number of one of its subjects.
SUBJECT_BITS = 32
