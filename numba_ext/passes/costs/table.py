"""Every constant that decides whether a pass pays. A cost is in simple instructions, a size in statements.

The costs of single operations are in `tracing.operations`. Nothing here bears on what a kernel computes.
"""

# Guesses of the turns of a `while`; of a loop whose length is loaded; of one over a whole extent; of one over
# the neighbours that have passed a test; of `range(base, base + size)` from a loaded base; of one that
# breaks.
WHILE_TURNS, LOADED_TURNS, MANY_TURNS, CANDIDATE_TURNS, WINDOW_TURNS, BROKEN_TURNS = 12, 10, 256, 32, 3, 12

# The guess for a loop that slides round each cell, unless it is known to cover this share of the axis.
SLIDING_TURNS, SLIDING_SHARE = 9, 0.5
# Branches. Neighbours tend to agree, so a round of lanes takes an arm about as often as one of a few separate
# iterations would. A test is known late if it is within a few statements of a root or a transcendental.
MISPREDICTION, LATE_TEST = 30, 8
DEARER_ARM_SHARE, RARE_ARM_SHARE, SEPARATE_ITERATIONS = 0.7, 0.01, 2.5
# An `if` up to this size becomes selections. In lanes, an arm up to this cost runs even if no lane takes it.
SELECTED_SIZE, FLAT_ARM = 16, 48
# A cell that only branches touch stays in a register if so many in a row store to it.
BRANCHED_STORES = 3
# A loop gets up to so many tables of what its inner loops compute, each of so many entries.
TABLES, TABLE_ENTRIES = 8, 4096
# Arithmetic of this cost moves into the only arm that uses it.
SUNK_WORK = 12

# Arithmetic. The slow operations hold up their unit, and are listed by the bits of a float.
VECTOR_MATH, SCALAR_MATH, DOUBLE_MATH = 28, 50, 80
TWICE_AS_DEAR = frozenset("tan pow tanh atan atan2 asin acos".split())
SLOW = {("truediv", 32): 7, ("sqrt", 32): 10, ("truediv", 64): 12, ("sqrt", 64): 18}
# Further calls of one transcendental stay calls: compiling so many copies takes longer than they save.
INLINED_CALLS = 8
# A floored division, or a remainder, by what is not a constant; by one that is no power of two.
DIVISION, FIXED_DIVISION = 48, 6
# Either, in lanes that share their divisor.
VECTOR_DIVISION = 10
# How long a result takes to come, at four simple instructions a cycle.
INTEGER_LATENCY, FLOAT_LATENCY, MATH_LATENCY = 3, 12, 160
LATENCIES = {"load": 16, "store": 0, "truediv": 40, "sqrt": 56, "lookup": 50, "floordiv": 20, "mod": 20}
# LLVM packs some of the arithmetic of scalar code, and most sums of indices go into its addresses.
PACKED, SCALAR_SUM = 0.75, 0.25

# Threads. A share must cost this much to be handed over. An atomic costs so much more than a plain update, or
# so much if threads draw from the same counters. A loop that races runs on one thread up to this cost,
# and as much again for each write to a cell that its threads share.
SHARE, ATOMIC, CONTENDED_ATOMIC, COLD_ACCESS, RACING_COST = 12_000, 80, 240, 9, 240
# A loop of at most so many iterations keeps their order where that may show.
ORDERED_TURNS = 512
# Ctrl-C is looked for in loops of so many turns and such a cost each, and not in a kernel of at most this
# cost.
POLLED_TURNS, POLLED_COST, BRIEF_KERNEL = 64, 150, 10_000_000

# Unrolling: loops of so few turns, or that index a variable of so few entries or a table of so few bytes, up
# to a size in which a call counts as many.
UNROLLED_TURNS, UNROLLED_ENTRIES, UNROLLED_TABLE, UNROLLED_SIZE, CALL_SIZE = 4, 36, 2048, 1600, 30
# So is a loop over a whole row of up to so many cells.
UNROLLED_ROW = 32
# A run-time index selects among up to so many entries of a variable; in lanes, so many for each lane.
SELECTED_ENTRIES, SELECTED_IN_LANES = 4, 1
# A stencil over sparse blocks shares its lookups only once it is written out, so it may grow to this size.
UNROLLED_STENCIL = 4500

# Splitting. Larger loops are not copied: their checks cost little beside the rest, and compile time would
# double.
COPIED_SIZE = 1500
# The share of a copy's statements that must lose a guard, and that if the test may fail in a sound program.
SPARED_SHARE, SPARED_AT_A_RISK = 0.01, 0.03
# The fewest turns that repay edges, and the share of a loop that an edge may take.
LONG_LOOP, EDGE_SHARE = 24, 1 / 8
# The fewest guards to test together, and the fewest that repay that whatever their share.
FEWEST_GUARDS, GROUPED_GUARDS = 3, 8
# The fewest branches, updates and lookups that a copy of a stencil at a computed base must make plainer.
SPARED_CELLS = 4
# The most cells that an index may step on with each turn, for its clamp or wrap to be split off.
SPLIT_STRIDE = 4
# The fewest inner blocks along an axis that repay a copy for them, and the fewest cells of a block that repay
# a look for the neighbours that it would activate.
INNER_BLOCKS, RESOLVED_CELLS = 4, 64
# The shortest row of a block that is worth lanes of its own, and the longest that is looked into.
ROW_LANES, LONGEST_ROW = 4, 1024
# A loop is not cut at each multiple of a divisor that turns out smaller than this.
SHORT_PIECE = 8
# More tests than this would keep more indices at hand than there are registers.
GROUPED_TESTS = 16
# A loop of up to so many turns, and of this size before its inner loop, has its runs joined.
JOINED_RUNS, RUN_FINDING_SIZE = 5, 60
# A nest of loops shorter than a row is collapsed for this number and share of operations on floats.
FULL_ROW, COLLAPSED_TURNS, COLLAPSED_FLOATS, COLLAPSED_FLOAT_SHARE = 8, 4096, 100, 0.5

# A sweep takes so many rows at once, each at most so many cells behind the last. Cells over this cost do not
# overlap in scalar code, which is then so many times dearer than guessed.
BAND, LAG, OVERLAPPED_COST, SWEEP_HANDICAP = 16, 5, 80, 2
# Under a mask, a cell with fewer sums than this is taken to lie on a boundary.
SWEPT_SUMS = 2
# Addresses a page apart share a set of the cache, so its rows keep so many bytes from that. Where their
# length is not known, they take a lag that few grids have as their padding. It is at least `LAG`.
PAGE, SET_GAP, BLIND_LAG = 4096, 16, 7

# Private memory. A mirror that is not small needs adds to more than a few cells, which must not be wide.
SMALL_MIRROR, FEW_CELLS, WIDE_CELL = 1 << 20, 2, 128
# The fewest adds that repay shadows of blocks, and how far an add moves to join its neighbours.
SHADOWED_ADDS, ADD_REACH = 8, 400

# Prefetching, in bytes: a line, and the fields that are left alone by a long loop and by one over neighbours.
LINE, CACHED, NEARLY_CACHED = 64, 2 << 20, 16 << 20
TURNS_AHEAD, ROWS_AHEAD, GATHERED_LINES, STREAMED_LINES = 16, 4, 12, 6

# A body of straight code up to this size runs unmasked, at this share of the cost. Up to a smaller size, one
# vector of each reduction is kept in flight for every so many turns, and at most so many.
STRAIGHT_SIZE, UNMASKED, IN_FLIGHT_TURNS, IN_FLIGHT_SIZE, IN_FLIGHT = 600, 0.7, 32, 24, 8

# Lanes must be this many times faster. Candidates that have passed a test take most branches after it, which
# makes scalar code dearer than guessed. A stretch that runs lane by lane holds the vectors round it up, and
# so do scattered adds.
LANES_GAIN, CANDIDATES_HANDICAP, STRETCH_HANDICAP, ADDS_HANDICAP = 1.1, 1.22, 1.3, 1.3
# A round that ends at a repeated key is cut short, most of all on sorted data. So many more are needed.
KEYED_ROUNDS = 1.6
# Beside the loop round it, lanes count as so much dearer in a loop of unknown length, which may be short.
UNKNOWN_HANDICAP = 1.4
# What a launch must cost to repay compiling them; what an iteration must save where inner loops stay scalar;
# the fewest turns; the largest body, which has to stay one function.
LANES_WORK, LANES_SAVING, LANES_TURNS, LANES_SIZE = 20_000, 30, 4, 9000
# A run that writes, and turns out shorter than this, is left to scalar code.
SHORT_RUN = 7
# Where inner loops stay scalar, lanes must also save this share of the whole.
SAVED_SHARE = 0.1
# A body with no branch compiles faster, and needs this share of that work.
FLAT_WORK_SHARE = 0.1
# A loop whose length differs runs as long as its longest lane, and a turn waits for the sum of the one
# before.
DIVERGENCE, LEAST_TURN = 1.4, 12
# Twice the lanes run where a chain of results is this share of a turn's work, and that work and its variables
# fit the registers. Outside an inner loop the chain must also be so long.
CHAIN_SHARE, CHAIN_WORK, CHAIN_VARIABLES, LONG_CHAIN = 0.25, 300, 8, 100
# Four times the lanes run where there is no inner loop, and the chain is this share of the work.
BARE_CHAIN = 0.5
# Without mask registers, a mask made from 64-bit lanes is repacked. So many operations on floats hide that.
WIDE_MASK, HIDING_FLOATS = 70, 8
# The widest registers are split in two on some processors, and slow the clock on others.
WIDEST = 1.2
# For each lane of a row: moving 16 bytes; taking its address out of a vector, or out of one of 64-bit lanes
# where the blocks differ; reading it from a list.
ROW_PIECE, ROW_ADDRESS, WIDE_ADDRESS, LISTED_ADDRESS = 2.25, 1.75, 4.5, 0.25
# Lanes that walk rows take so many turns at once of a loop up to this size, through cells of up to so many
# bytes. That spares this share of the pieces that it joins.
TILE, TILED_SIZE, TILED_STEP, TILE_SAVING = 4, 120, 12, 0.85
# Of lines a whole number of pages apart, the nearest cache holds about so many.
WAYS = 8
# More than so many uniform vectors crowd the nearest cache.
KEPT_UNIFORMS = 64
# A round is guessed to want so many blocks, each at this cost beside its lookup. A fast gather and a fast
# scatter cost so much a lane.
DISTINCT_BLOCKS, DISTINCT_TURN, GATHER, SCATTER = 3, 20, 1.5, 4
# A load of a vector that overlaps a recent store; the cost of an iteration that hides it; and for each lane,
# a store to some members of each cell, which scalar code packs.
STALL, HIDDEN_STALL, GAPPED_STORE = 400, 40, 8
# The store of a loop that is shorter than its lanes; each further vector that a store to wide cells spans.
SHORT_STORE, MASKED_STORE = 100, 10
# Waiting for a counter that threads share, beside the update itself. A round waits once for all its tickets.
COUNTER_TURN = 40
# A gather picks from up to so many pairs of vectors. Finding where they begin has this cost.
CLUSTERS, CLUSTER_TEST = 2, 16
# Choosing among the blocks of a small box, for eight lanes.
NEAR_LOOKUP = 25
# The bytes between the accesses of one row, and between the members of a cell that is loaded whole.
ROW_REACH, WHOLE_CELL = 1024, 64
# Lanes are refilled round a loop of so many turns and such a cost each, beside which there is at most this
# share of its work. It pauses once a share of the lanes waits: this one if the work beside it equals a turn.
RAGGED_TURNS, RAGGED_TURN, BESIDE_RAGGED, WAITING_SHARE = 8, 36, 0.5, 7 / 16
# The fewest iterations to refill from, and the least cost of a turn where other loops repeat the ragged one.
REFILLED_TURNS, REPEATED_TURN = 64, 80
# The cost from which work on a candidate is worth a sieve, the length of a list of candidates, and the fewest
# that repay one.
SIEVED_WORK, LISTED_CANDIDATES, FEWEST_CANDIDATES = 22, 1024, 20
# A loop is screened in strips of this length, if that costs at most this share of it. So many strips are
# guessed to run all the same.
SCREENED_STRIP, SCREEN_SHARE, SCREENED_HITS = 16, 0.4, 0.25
# So many searches in a row are taken to be alike. A thin cell has so many members.
STRIP, THIN_TURNS = 16, 2
