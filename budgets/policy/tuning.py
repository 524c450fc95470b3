"""Every factor of the spending policy, with what goes wrong without it."""

from fractions import Fraction

# Output caps, in tokens. A lower cap holds less, so more workers run and more of the last money is used.
REPLIES_TO_JUDGE_BY = 3  # with fewer, their sizes say too little to go under the floor
RECENT_REPLIES = 16  # that the usual reply is taken from
USUAL = Fraction(3, 4)  # the quantile that is called usual
OVER_USUAL = Fraction(5, 4)  # a cap of just the usual size would cut one reply in four
OVER_LONGEST = 2  # the next reply may be longer than any so far, and one that was cut is of unknown length
FIRST_LEAN_OUTPUT = 4096  # one in 400 replies of real agents is longer
AGENT_OUTPUT_FLOOR = 4096  # the same, for outside agents, which a cut reply makes fail
AGENT_DEFAULT_OUTPUT = 16_384  # where neither the agent nor the task sets a cap
AGENT_AWAITED_OUTPUT = 32_000  # the most that is waited for once replies are known: some agents always ask for 128,000
TIGHTEST_OUTPUT = 512  # a tool call and a note
LAST_RESORT_OUTPUT = 256  # a few sentences, for a last call that would otherwise not be made
AMPLE = 2  # full caps are held while each caller's share covers this many of them

# A worker's last call.
NOTES_TOKENS = 1024  # what it is likely to write, beyond a usual reply
STUB_TOKENS = 300  # the results of a few tool calls, clipped to nothing
LAST_TURNS = 3  # a worker is warned when its share pays for fewer turns like its last, so that it can finish
IDLE_REQUESTS = 4  # for each request at once. A conversation that is silent for so many has its prepayment taken back
AGENT_PATIENCE = 100.0  # seconds; the least patient agent sends its request again after 120
STAND_BY_SHARE = 0.4  # of its sender's patience, that a request gives to workers that are further on
WHOLE_CAP_SHARE = 0.6  # and to waiting for its whole output cap
MOST_ROUNDS = 3  # of calls that sub-agents queue for when money is short, before the rest take their last turn

# Rows that share a call or a batch.
RECENT_ROW_REPLIES = 200  # that a table's sizes are taken from
LONG_ROW = Fraction(19, 20)  # the quantile of them that an output cap is sized by
ROW_SLACK = 48  # tokens beyond that, since twice a short label may be less than a long one
WELL_SIZED_ROWS = 30  # whose results show what a long one takes, so that a cap need not be twice that
OVER_CUT_ROW = 4  # a row that was cut is not to take a wave for each doubling
ROOMY_LINE = 4  # times its output cap is given to a line if the money allows, since one that is cut is paid twice
UNCOUNTED_WAVES = 2  # with more, lines are worth a request each to count them
TRICKLE = Fraction(1, 20)  # of the rows that were sent, below which a wave that leaves rows over is not sent

# Attached files.
FILES_SHARE_OF_WINDOW = Fraction(2, 3)  # for a worker with tools, whose results need the rest
LATE_IN_TASK = 3  # with under a third of the cap left, files wait for a top-up, and are not paid for in part

# The planner, and its answer.
PLANNING_PERCENT = 8  # of the spend; with the rounds that cannot be skipped, under a tenth
PLAN_TOKENS = 200  # that a round is likely to write
QUEUED_INTENT_TOKENS = 40  # that a round is likely to read of each
SHORTEST_ANSWER = 1024  # twice this for a model that reasons
ANSWER_PERCENT = 10  # the most of a cap that is kept for a longer one
BOARD_BYTES_A_TOKEN = 3  # of the likely answer
LONG_BOARD_BYTES_A_TOKEN = 2  # a board that this makes longer than the usual cap gets one try, with all the money
SHARE_WHILE_WORKING = 8  # a round beside workers holds at most an eighth of the room for a long answer
COUNT_MARGIN = Fraction(21, 20)  # on a count of a request that is yet to change a little

# Starting workers. Half an intent is worth little, so few are paid for in full.
CAUTION = 4  # times the default estimate, which real intents often pass
UNKNOWN_REST = 4  # times its spend is what a worker may yet need, with no run to go by: each turn costs more
LEAST_REST = 4  # a worker that has passed the forecast is given a quarter more

# Deadlines. At most half of one is kept back.
TIME_RESERVE_PERCENT = 10
LAST_CALLS = 3  # typical calls, if they take longer: a write-back, the wrap-up, and one to try again

# Leases on a shared budget.
AMPLE_HOLDS = 8  # how far to draw ahead where that deprives nobody, since each draw is a transaction
AMPLE_SHARE = 4  # which is up to a quarter of the lease's fair share

# A summary of many rows. Sizes are in bytes.
SUMMARY_UNKNOWN_WINDOW = 48_000  # as text, this fits a window of 16,000 tokens
SUMMARY_SMALL_PART = 16_000
SUMMARY_LEAST_PART = 500
