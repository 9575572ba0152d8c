; The native half of the runtime: the way in from Python, kernel launches and the worker pool.
; support.py fills in the placeholders. Field pointers come from the records in abi.py.
;
; A kernel is `void (ptr arguments, i64 chunk, ptr scratch, ptr context)`.

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i64 @PyThread_get_thread_ident()
declare ptr @PyErr_Occurred()
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)

define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $monotonic_clock, ptr %time)
  %time.ns = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %ns = load i64, ptr %time.ns
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %ns
  ret i64 %now
}

; The data pointer of an ndarray follows its object header.
define internal ptr @data(ptr %objects, i64 %position) nounwind {
  %slot = getelementptr ptr, ptr %objects, i64 %position
  %array = load ptr, ptr %slot
  %field = getelementptr i8, ptr %array, i64 $object_header_bytes
  %data = load ptr, ptr %field
  ret ptr %data
}

; The Python built-in call(context, plan, arena, timeout in seconds, *arrays) -> status.
; All arguments but the timeout are ndarrays.
define ptr @npujit_call(ptr %self, ptr %objects, i64 %object_count) nounwind {
entry:
  %context = call ptr @data(ptr %objects, i64 0)
  %plan = call ptr @data(ptr %objects, i64 1)
  %arena = call ptr @data(ptr %objects, i64 2)
  $context_fields
  %pool = load ptr, ptr %context.pool
  $pool_fields
  %plan.holds_gil = getelementptr i64, ptr %plan, i64 1
  %plan.constant_count = getelementptr i64, ptr %plan, i64 2
  %plan.size_count = getelementptr i64, ptr %plan, i64 3
  %plan.constants = getelementptr i64, ptr %plan, i64 4
  %main = load ptr, ptr %plan
  %constant_count = load i64, ptr %plan.constant_count
  %size_count = load i64, ptr %plan.size_count
  %before_symbols = add i64 %constant_count, %size_count
  %symbols = getelementptr i64, ptr %plan.constants, i64 %before_symbols
  store ptr %symbols, ptr %context.sizes
  %array_count = sub i64 %object_count, 4
  %buffer_count = add i64 %constant_count, %array_count
  %buffers = alloca ptr, i64 %buffer_count
  %timeout.slot = getelementptr ptr, ptr %objects, i64 3
  %timeout.object = load ptr, ptr %timeout.slot
  %timeout = call i64 @PyLong_AsLongLong(ptr %timeout.object)
  %timeout_ns = mul i64 %timeout, 1000000000
  store i64 %timeout_ns, ptr %context.timeout_ns
  store i64 0, ptr %context.status
  store i64 0, ptr %context.next_signal_check
  store ptr null, ptr %context.thread_state
  br label %fill
fill:
  %i = phi i64 [0, %entry], [%i.next, %fill.store]
  %is_full = icmp eq i64 %i, %buffer_count
  br i1 %is_full, label %run, label %fill.choose
fill.choose:
  %is_constant = icmp ult i64 %i, %constant_count
  br i1 %is_constant, label %fill.constant, label %fill.array
fill.constant:
  %constant.slot = getelementptr ptr, ptr %plan.constants, i64 %i
  %constant = load ptr, ptr %constant.slot
  br label %fill.store
fill.array:
  %array.number = sub i64 %i, %constant_count
  %array.position = add i64 %array.number, 4
  %array = call ptr @data(ptr %objects, i64 %array.position)
  br label %fill.store
fill.store:
  %buffer = phi ptr [%constant, %fill.constant], [%array, %fill.array]
  %buffer.slot = getelementptr ptr, ptr %buffers, i64 %i
  store ptr %buffer, ptr %buffer.slot
  %i.next = add i64 %i, 1
  br label %fill
run:
  ; Winning the GIL back from a busy thread takes milliseconds, so a short program keeps it.
  %holds_gil = load i64, ptr %plan.holds_gil
  %keeps_gil = icmp ne i64 %holds_gil, 0
  br i1 %keeps_gil, label %run.with_gil, label %run.released
run.with_gil:
  %with_gil.status = call i64 %main(ptr %buffers, ptr %arena, ptr %context)
  br label %return
run.released:
  %thread = call i64 @PyThread_get_thread_ident()
  %main_thread = load i64, ptr %pool.main_thread
  %gets_signals = icmp eq i64 %thread, %main_thread
  %state = call ptr @PyEval_SaveThread()
  %signal_state = select i1 %gets_signals, ptr %state, ptr null
  store ptr %signal_state, ptr %context.thread_state
  atomicrmw add ptr %pool.callers, i64 1 seq_cst
  %released.status = call i64 %main(ptr %buffers, ptr %arena, ptr %context)
  atomicrmw sub ptr %pool.callers, i64 1 seq_cst
  call void @PyEval_RestoreThread(ptr %state)
  %exception = call ptr @PyErr_Occurred()
  %was_interrupted = icmp ne ptr %exception, null
  br i1 %was_interrupted, label %raise, label %return
raise:
  ret ptr null
return:
  %status = phi i64 [%with_gil.status, %run.with_gil], [%released.status, %run.released]
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
}

; Records the first failure of a call. Any thread may report one.
define void @npujit_fail(ptr %context, i64 %status, i64 %check, i64 %index, i64 %extent) nounwind {
  $context_fields
  %exchange = cmpxchg ptr %context.status, i64 0, i64 %status seq_cst seq_cst
  %is_first = extractvalue { i64, i1 } %exchange, 1
  br i1 %is_first, label %record, label %return
record:
  store i64 %check, ptr %context.failed_check
  store i64 %index, ptr %context.bad_index
  store i64 %extent, ptr %context.extent
  br label %return
return:
  ret void
}

; Run by the calling thread between chunks and on loop back-edges: checks the deadline, the cancel
; flag and, on the main thread, Python's signals. Returns the call's status.
define i64 @npujit_poll(ptr %context, i64 %step, i64 %starts_op) nounwind {
entry:
  $context_fields
  %now = call i64 @now()
  store i64 %now, ptr %context.now
  store i64 %step, ptr %context.failed_step
  %restarts = icmp ne i64 %starts_op, 0
  %started.before = load i64, ptr %context.op_started
  %started = select i1 %restarts, i64 %now, i64 %started.before
  store i64 %started, ptr %context.op_started
  %elapsed = sub i64 %now, %started
  %timeout = load i64, ptr %context.timeout_ns
  %allowed = sub i64 %timeout, 1 ; no timeout, 0, wraps to the longest
  %is_late = icmp ugt i64 %elapsed, %allowed
  br i1 %is_late, label %late, label %cancel
late:
  call void @npujit_fail(ptr %context, i64 $timed_out, i64 0, i64 0, i64 0)
  br label %return
cancel:
  %flag = load ptr, ptr %context.cancelled
  %has_flag = icmp ne ptr %flag, null
  br i1 %has_flag, label %cancel.check, label %signals
cancel.check:
  %flag.is_raised = load atomic i64, ptr %flag monotonic, align 8
  %is_cancelled = icmp ne i64 %flag.is_raised, 0
  br i1 %is_cancelled, label %interrupted, label %signals
signals:
  %state = load ptr, ptr %context.thread_state
  %due = load i64, ptr %context.next_signal_check
  %gets_signals = icmp ne ptr %state, null
  %is_due = icmp sgt i64 %now, %due
  %wants_check = and i1 %gets_signals, %is_due
  br i1 %wants_check, label %signals.schedule, label %return
signals.schedule:
  %due.next = add i64 %now, 50000000
  store i64 %due.next, ptr %context.next_signal_check
  %just_started = icmp eq i64 %due, 0
  br i1 %just_started, label %return, label %signals.check
signals.check:
  call void @PyEval_RestoreThread(ptr %state)
  %raised = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %is_interrupted = icmp ne i32 %raised, 0
  br i1 %is_interrupted, label %interrupted, label %return
interrupted:
  store ptr null, ptr %context.thread_state
  call void @npujit_fail(ptr %context, i64 $interrupted, i64 0, i64 0, i64 0)
  br label %return
return:
  %status = load atomic i64, ptr %context.status acquire, align 8
  ret i64 %status
}

; Notes a finished launch for the profiler: in a row of its own, or else in its step's totals.
define internal void @stamp(ptr %stamps, i64 %step, i64 %started) nounwind {
  $stamps_fields
  %ended = call i64 @now()
  %count = atomicrmw add ptr %stamps.count, i64 1 monotonic
  %capacity = load i64, ptr %stamps.capacity
  %has_room = icmp ult i64 %count, %capacity
  br i1 %has_room, label %row, label %total
row:
  %rows = load ptr, ptr %stamps.rows
  %row.step = getelementptr [3 x i64], ptr %rows, i64 %count, i64 0
  %row.start = getelementptr [3 x i64], ptr %rows, i64 %count, i64 1
  %row.end = getelementptr [3 x i64], ptr %rows, i64 %count, i64 2
  store i64 %step, ptr %row.step
  store i64 %started, ptr %row.start
  store i64 %ended, ptr %row.end
  ret void
total:
  %totals = load ptr, ptr %stamps.totals
  %total.launches = getelementptr [2 x i64], ptr %totals, i64 %step, i64 0
  %total.time = getelementptr [2 x i64], ptr %totals, i64 %step, i64 1
  %elapsed = sub i64 %ended, %started
  atomicrmw add ptr %total.launches, i64 1 monotonic
  atomicrmw add ptr %total.time, i64 %elapsed monotonic
  ret void
}

; Loads a word of a launch table, which is a number or refers to one of the call's sizes.
define internal i64 @number(ptr %context, ptr %place) nounwind {
entry:
  %word = load i64, ptr %place
  %is_size = icmp slt i64 %word, $run_time
  br i1 %is_size, label %look_up, label %plain
look_up:
  $context_fields
  %symbols = load ptr, ptr %context.sizes
  %position = sub i64 %word, $run_time
  %slot = getelementptr i64, ptr %symbols, i64 %position
  %size = load i64, ptr %slot
  ret i64 %size
plain:
  ret i64 %word
}

; Runs one kernel. `table` is [step, starts an op, chunks, argument count, (buffer, offset)...].
define i64 @npujit_launch(ptr %context, ptr %kernel, ptr %table, ptr %buffers, ptr %arena) nounwind {
entry:
  $context_fields
  %table.starts_op = getelementptr i64, ptr %table, i64 1
  %table.chunks = getelementptr i64, ptr %table, i64 2
  %table.count = getelementptr i64, ptr %table, i64 3
  %table.arguments = getelementptr i64, ptr %table, i64 4
  %step = load i64, ptr %table
  %starts_op = load i64, ptr %table.starts_op
  %chunks = call i64 @number(ptr %context, ptr %table.chunks)
  %count = load i64, ptr %table.count
  %arguments = alloca ptr, i64 %count
  %is_empty = icmp eq i64 %chunks, 0
  br i1 %is_empty, label %return, label %resolve
resolve:
  %i = phi i64 [0, %entry], [%i.next, %resolve]
  %pair.buffer = getelementptr [2 x i64], ptr %table.arguments, i64 %i, i64 0
  %pair.offset = getelementptr [2 x i64], ptr %table.arguments, i64 %i, i64 1
  %number = load i64, ptr %pair.buffer
  %offset = call i64 @number(ptr %context, ptr %pair.offset)
  %in_arena = icmp eq i64 %number, $arena
  %position = select i1 %in_arena, i64 0, i64 %number
  %buffer.slot = getelementptr ptr, ptr %buffers, i64 %position
  %buffer = load ptr, ptr %buffer.slot
  %base = select i1 %in_arena, ptr %arena, ptr %buffer
  %argument = getelementptr i8, ptr %base, i64 %offset
  %argument.slot = getelementptr ptr, ptr %arguments, i64 %i
  store ptr %argument, ptr %argument.slot
  %i.next = add i64 %i, 1
  %is_resolved = icmp eq i64 %i.next, %count
  br i1 %is_resolved, label %start, label %resolve
start:
  call i64 @npujit_poll(ptr %context, i64 %step, i64 %starts_op)
  %started = load i64, ptr %context.now
  %was_shared = call i1 @share(ptr %context, i64 %step, ptr %kernel, ptr %arguments, i64 %chunks)
  %scratch = load ptr, ptr %context.scratch
  br i1 %was_shared, label %finish, label %alone
alone:
  %chunk = phi i64 [0, %start], [%chunk.next, %alone.poll]
  call void %kernel(ptr %arguments, i64 %chunk, ptr %scratch, ptr %context)
  %chunk.next = add i64 %chunk, 1
  %is_last = icmp eq i64 %chunk.next, %chunks
  br i1 %is_last, label %finish, label %alone.poll
alone.poll:
  %polled = call i64 @npujit_poll(ptr %context, i64 %step, i64 0)
  %is_fine = icmp eq i64 %polled, 0
  br i1 %is_fine, label %alone, label %finish
finish:
  %stamps = load ptr, ptr %context.stamps
  %is_profiled = icmp ne ptr %stamps, null
  br i1 %is_profiled, label %stamp, label %return
stamp:
  call void @stamp(ptr %stamps, i64 %step, i64 %started)
  br label %return
return:
  %status = load atomic i64, ptr %context.status acquire, align 8
  ret i64 %status
}

; Takes a chunk of the current job, or returns -1. `unclaimed` holds the range [low, high) in its
; two halves. The caller eats from the low end and workers from the high end, so that a thread tends
; to meet the rows that it wrote in the previous kernel. A job stays alive until every claimed chunk
; has finished, so its fields may be read after a claim and not before.
define internal i64 @claim(ptr %pool, i1 %from_low_end) nounwind {
entry:
  $pool_fields
  br label %look
look:
  %range = load atomic i64, ptr %pool.unclaimed seq_cst, align 8
  %low = and i64 %range, 4294967295
  %high = lshr i64 %range, 32
  %has_work = icmp ult i64 %low, %high
  br i1 %has_work, label %take, label %none
take:
  %change = select i1 %from_low_end, i64 1, i64 -4294967296
  %range.next = add i64 %range, %change
  %exchange = cmpxchg ptr %pool.unclaimed, i64 %range, i64 %range.next seq_cst seq_cst
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %taken, label %look
taken:
  %last = sub i64 %high, 1
  %chunk = select i1 %from_low_end, i64 %low, i64 %last
  ret i64 %chunk
none:
  ret i64 -1
}

; Runs a claimed chunk, unless the call has already failed. The upper half is mirrored, so that
; workers, which claim downwards, move forwards through memory as prefetching expects.
define internal void @run_claimed(ptr %pool, i64 %claimed, ptr %scratch) nounwind {
  $pool_fields
  %context = load ptr, ptr %pool.context
  $context_fields
  %status = load atomic i64, ptr %context.status acquire, align 8
  %is_fine = icmp eq i64 %status, 0
  br i1 %is_fine, label %run, label %return
run:
  %kernel = load ptr, ptr %pool.kernel
  %arguments = load ptr, ptr %pool.arguments
  %chunks = load i64, ptr %pool.chunks
  %half = lshr i64 %chunks, 1
  %last = sub i64 %chunks, 1
  %from_end = sub i64 %last, %claimed
  %mirrored = add i64 %half, %from_end
  %is_upper = icmp uge i64 %claimed, %half
  %chunk = select i1 %is_upper, i64 %mirrored, i64 %claimed
  call void %kernel(ptr %arguments, i64 %chunk, ptr %scratch, ptr %context)
  br label %return
return:
  atomicrmw add ptr %pool.finished, i64 1 seq_cst
  ret void
}

; Workers fill only the cores that calling threads leave free.
define internal i1 @has_core_for(ptr %pool, i64 %worker_number) nounwind {
  $pool_fields
  %threads = load atomic i64, ptr %pool.threads monotonic, align 8
  %callers = load atomic i64, ptr %pool.callers monotonic, align 8
  %busy = call i64 @llvm.smax.i64(i64 %callers, i64 1)
  %rank = add i64 %busy, %worker_number
  %has_core = icmp slt i64 %rank, %threads
  ret i1 %has_core
}

; Runs a kernel together with the workers. False if they cannot help now.
define internal i1 @share(ptr %context, i64 %step, ptr %kernel, ptr %arguments, i64 %chunks) nounwind {
entry:
  %is_divisible = icmp ugt i64 %chunks, 1
  br i1 %is_divisible, label %ask, label %refuse
ask:
  $context_fields
  %pool = load ptr, ptr %context.pool
  %scratch = load ptr, ptr %context.scratch
  $pool_fields
  %has_core = call i1 @has_core_for(ptr %pool, i64 0)
  br i1 %has_core, label %take, label %refuse
take:
  %exchange = cmpxchg ptr %pool.is_taken, i64 0, i64 1 seq_cst seq_cst
  %is_ours = extractvalue { i64, i1 } %exchange, 1
  br i1 %is_ours, label %publish, label %refuse
publish:
  store ptr %kernel, ptr %pool.kernel
  store ptr %arguments, ptr %pool.arguments
  store ptr %context, ptr %pool.context
  store i64 %chunks, ptr %pool.chunks
  store atomic i64 0, ptr %pool.finished monotonic, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr %pool.unclaimed seq_cst, align 8
  %sleepers = load atomic i64, ptr %pool.sleepers seq_cst, align 8
  %has_sleepers = icmp ne i64 %sleepers, 0
  br i1 %has_sleepers, label %wake, label %work
wake:
  call i32 @pthread_mutex_lock(ptr %pool.mutex)
  call i32 @pthread_mutex_unlock(ptr %pool.mutex)
  call i32 @pthread_cond_broadcast(ptr %pool.wakeup)
  br label %work
work:
  %chunk = call i64 @claim(ptr %pool, i1 true)
  %is_drained = icmp slt i64 %chunk, 0
  br i1 %is_drained, label %wait, label %work.run
work.run:
  call void @run_claimed(ptr %pool, i64 %chunk, ptr %scratch)
  call i64 @npujit_poll(ptr %context, i64 %step, i64 0)
  br label %work
wait:
  %spin = phi i64 [0, %work], [%spin.next, %wait.spin], [%spin.next, %wait.yield]
  %finished = load atomic i64, ptr %pool.finished acquire, align 8
  %is_done = icmp eq i64 %finished, %chunks
  br i1 %is_done, label %release, label %wait.spin
wait.spin:
  $pause
  %spin.next = add i64 %spin, 1
  %spins = load atomic i64, ptr %pool.spins monotonic, align 8
  %is_patient = icmp ult i64 %spin, %spins
  br i1 %is_patient, label %wait, label %wait.yield
wait.yield:
  call i32 @sched_yield()
  br label %wait
release:
  store atomic i64 0, ptr %pool.is_taken release, align 8
  ret i1 true
refuse:
  ret i1 false
}

; A worker thread: takes chunks, spins briefly when there are none, then sleeps.
define ptr @npujit_work(ptr %worker) nounwind {
entry:
  $worker_fields
  %pool = load ptr, ptr %worker.pool
  %number = load i64, ptr %worker.number
  %scratch = load ptr, ptr %worker.scratch
  $pool_fields
  br label %look
look:
  %spin = phi i64 [0, %entry], [0, %run], [%spin.next, %idle], [0, %awake]
  %has_core = call i1 @has_core_for(ptr %pool, i64 %number)
  br i1 %has_core, label %try, label %doze
try:
  %chunk = call i64 @claim(ptr %pool, i1 false)
  %is_drained = icmp slt i64 %chunk, 0
  br i1 %is_drained, label %idle, label %run
run:
  call void @run_claimed(ptr %pool, i64 %chunk, ptr %scratch)
  br label %look
idle:
  $pause
  %spin.next = add i64 %spin, 1
  %spins = load atomic i64, ptr %pool.spins monotonic, align 8
  %is_patient = icmp ult i64 %spin, %spins
  br i1 %is_patient, label %look, label %doze
doze:
  ; A job published before `sleepers` rises is seen below; one published after it sends a wakeup.
  call i32 @pthread_mutex_lock(ptr %pool.mutex)
  atomicrmw add ptr %pool.sleepers, i64 1 seq_cst
  %range = load atomic i64, ptr %pool.unclaimed seq_cst, align 8
  %low = and i64 %range, 4294967295
  %high = lshr i64 %range, 32
  %has_work = icmp ult i64 %low, %high
  %may_work = call i1 @has_core_for(ptr %pool, i64 %number)
  %is_needed = and i1 %has_work, %may_work
  br i1 %is_needed, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %pool.wakeup, ptr %pool.mutex)
  br label %awake
awake:
  atomicrmw sub ptr %pool.sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %pool.mutex)
  br label %look
}
