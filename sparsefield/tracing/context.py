"""The block of memory that every kernel of one target is given. It opens with a fault record."""

# Byte offsets. On the host: the thread pool and its size, the private tables, the queues of appends,
# and the callback that prints.
POOL, THREADS, TABLES, QUEUES, PRINTER = 256, 264, 272, 280, 288
# On the device: how many bytes of lines were sent, where they go, and how many fit.
SENT, LINES, LINES_ROOM = 256, 264, 272
# On the host: not zero once Ctrl-C has asked the running kernel to stop.
INTERRUPT = 296
SIZE = 320
# A site is a kernel's number shifted by this much, plus the number of one of its subjects.
SUBJECT_BITS = 32
