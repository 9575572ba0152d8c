; What a cached call does for each of its arguments and results. leaves.py fills in the placeholders.
; The entry points are Python built-ins, whose `self` is (Array, None).

declare i32 @memcmp(ptr, ptr, i64)
declare ptr @PyBool_FromLong(i64)
declare i32 @PyList_Append(ptr, ptr)
declare ptr @PyList_New(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallObject(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PySequence_Tuple(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare ptr @PyTuple_Pack(i64, ...)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

%Object = type { [$type_offset x i8], ptr }
%NDArray = type { %Object, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; as in NumPy's PyArrayObject_fields

; Whether `object` is a C-contiguous ndarray with the dtype and shape of the ndarray `example`.
define internal i1 @is_like(ptr %object, ptr %example) nounwind {
  %class.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %class = load ptr, ptr %class.at
  %ndarray.at = getelementptr %Object, ptr %example, i64 0, i32 1
  %ndarray = load ptr, ptr %ndarray.at
  %is_ndarray = icmp eq ptr %class, %ndarray
  br i1 %is_ndarray, label %layout, label %no
layout:
  %flags.at = getelementptr %NDArray, ptr %object, i64 0, i32 7
  %is_contiguous = load i32, ptr %flags.at ; in its lowest bit
  %rank.at = getelementptr %NDArray, ptr %object, i64 0, i32 2
  %rank = load i32, ptr %rank.at
  %expected_rank.at = getelementptr %NDArray, ptr %example, i64 0, i32 2
  %expected_rank = load i32, ptr %expected_rank.at
  %has_rank = icmp eq i32 %rank, %expected_rank
  %has_order = trunc i32 %is_contiguous to i1
  %has_layout = and i1 %has_rank, %has_order
  br i1 %has_layout, label %extents, label %no
extents:
  %shape.at = getelementptr %NDArray, ptr %object, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  %expected_shape.at = getelementptr %NDArray, ptr %example, i64 0, i32 3
  %expected_shape = load ptr, ptr %expected_shape.at
  %axes = zext i32 %rank to i64
  %bytes = mul i64 %axes, 8
  %difference = call i32 @memcmp(ptr %shape, ptr %expected_shape, i64 %bytes)
  %has_shape = icmp eq i32 %difference, 0
  br i1 %has_shape, label %elements, label %no
elements:
  %dtype.at = getelementptr %NDArray, ptr %object, i64 0, i32 6
  %dtype = load ptr, ptr %dtype.at
  %expected_dtype.at = getelementptr %NDArray, ptr %example, i64 0, i32 6
  %expected_dtype = load ptr, ptr %expected_dtype.at
  %equality = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %expected_dtype, i32 2)
  %has_dtype = icmp eq i32 %equality, 1
  ret i1 %has_dtype
no:
  ret i1 false
}

define internal i1 @both_exist(ptr %first, ptr %second) nounwind {
  %has_first = icmp ne ptr %first, null
  %has_second = icmp ne ptr %second, null
  %has_both = and i1 %has_first, %has_second
  ret i1 %has_both
}

define internal void @put(ptr %tuple, i64 %position, ptr %item) nounwind {
  call void @Py_IncRef(ptr %item)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %position, ptr %item)
  ret void
}

; match(examples, *leaves) -> (buffers, Arrays, their device or None), or None for other leaves.
define ptr @npujit_match(ptr %self, ptr %objects, i64 %object_count) nounwind {
entry:
  %Array = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %None = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %examples = load ptr, ptr %objects
  %count = sub i64 %object_count, 1
  %buffers = call ptr @PyTuple_New(i64 %count)
  %arrays = call ptr @PyList_New(i64 0)
  %has_room = call i1 @both_exist(ptr %buffers, ptr %arrays)
  br i1 %has_room, label %next, label %return
next:
  %i = phi i64 [0, %entry], [%position, %accept]
  %home = phi ptr [%None, %entry], [%home.next, %accept]
  %position = add i64 %i, 1
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %done, label %look
look:
  %leaf.at = getelementptr ptr, ptr %objects, i64 %position
  %leaf = load ptr, ptr %leaf.at
  %class.at = getelementptr %Object, ptr %leaf, i64 0, i32 1
  %class = load ptr, ptr %class.at
  %is_array = icmp eq ptr %class, %Array
  br i1 %is_array, label %unwrap, label %compare
unwrap:
  %inner.at = getelementptr i8, ptr %leaf, i64 $buffer_offset
  %inner = load ptr, ptr %inner.at
  %device.at = getelementptr i8, ptr %leaf, i64 $device_offset
  %device = load ptr, ptr %device.at
  call i32 @PyList_Append(ptr %arrays, ptr %leaf)
  %is_first = icmp eq ptr %home, %None
  %is_home = icmp eq ptr %home, %device
  %agrees = or i1 %is_first, %is_home
  br i1 %agrees, label %compare, label %decline
compare:
  %buffer = phi ptr [%leaf, %look], [%inner, %unwrap]
  %home.next = phi ptr [%home, %look], [%device, %unwrap]
  %example = call ptr @PyTuple_GetItem(ptr %examples, i64 %i)
  %fits = call i1 @is_like(ptr %buffer, ptr %example)
  br i1 %fits, label %accept, label %decline
accept:
  call void @put(ptr %buffers, i64 %i, ptr %buffer)
  br label %next
decline:
  call void @Py_IncRef(ptr %None)
  br label %return
done:
  %inputs = call ptr (i64, ...) @PyTuple_Pack(i64 3, ptr %buffers, ptr %arrays, ptr %home)
  br label %return
return:
  %result = phi ptr [%inputs, %done], [%None, %decline], [null, %entry]
  call void @Py_DecRef(ptr %buffers)
  call void @Py_DecRef(ptr %arrays)
  ret ptr %result
}

; launch(inputs, run, allocators, device) -> Arrays, or None if `run(*inputs, *outputs)` is true.
; Each allocator is called for one output.
define ptr @npujit_launch(ptr %self, ptr %objects, i64 %object_count) nounwind {
entry:
  %Array = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %None = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %arguments = load [4 x ptr], ptr %objects
  %inputs = extractvalue [4 x ptr] %arguments, 0
  %run = extractvalue [4 x ptr] %arguments, 1
  %allocators = extractvalue [4 x ptr] %arguments, 2
  %device = extractvalue [4 x ptr] %arguments, 3
  %input_count = call i64 @PyTuple_Size(ptr %inputs)
  %output_count = call i64 @PyTuple_Size(ptr %allocators)
  %count = add i64 %input_count, %output_count
  %buffers = call ptr @PyTuple_New(i64 %count)
  %arrays = call ptr @PyTuple_New(i64 %output_count)
  %has_room = call i1 @both_exist(ptr %buffers, ptr %arrays)
  br i1 %has_room, label %next, label %return
next:
  %i = phi i64 [0, %entry], [%i.next, %pass], [%i.next, %fill]
  %i.next = add i64 %i, 1
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %call, label %choose
choose:
  %is_input = icmp ult i64 %i, %input_count
  br i1 %is_input, label %pass, label %allocate
pass:
  %input = call ptr @PyTuple_GetItem(ptr %inputs, i64 %i)
  call void @put(ptr %buffers, i64 %i, ptr %input)
  br label %next
allocate:
  %number = sub i64 %i, %input_count
  %allocator = call ptr @PyTuple_GetItem(ptr %allocators, i64 %number)
  %output = call ptr @PyObject_CallNoArgs(ptr %allocator)
  %is_refused = icmp eq ptr %output, null
  br i1 %is_refused, label %return, label %wrap
wrap:
  call i32 @PyTuple_SetItem(ptr %buffers, i64 %i, ptr %output)
  %array = call ptr @PyType_GenericAlloc(ptr %Array, i64 0)
  %is_missing = icmp eq ptr %array, null
  br i1 %is_missing, label %return, label %fill
fill:
  %buffer.slot = getelementptr i8, ptr %array, i64 $buffer_offset
  store ptr %output, ptr %buffer.slot
  call void @Py_IncRef(ptr %output)
  %device.slot = getelementptr i8, ptr %array, i64 $device_offset
  store ptr %device, ptr %device.slot
  call void @Py_IncRef(ptr %device)
  %producer.slot = getelementptr i8, ptr %array, i64 $producer_offset
  store ptr %None, ptr %producer.slot
  call void @Py_IncRef(ptr %None)
  call i32 @PyTuple_SetItem(ptr %arrays, i64 %number, ptr %array)
  br label %next
call:
  %status = call ptr @PyObject_CallObject(ptr %run, ptr %buffers)
  %has_raised = icmp eq ptr %status, null
  br i1 %has_raised, label %return, label %judge
judge:
  %truth = call i32 @PyObject_IsTrue(ptr %status)
  call void @Py_DecRef(ptr %status)
  %has_failed = icmp ne i32 %truth, 0
  %answer = select i1 %has_failed, ptr %None, ptr %arrays
  call void @Py_IncRef(ptr %answer)
  br label %return
return:
  %result = phi ptr [%answer, %judge], [null, %entry], [null, %allocate], [null, %wrap], [null, %call]
  call void @Py_DecRef(ptr %buffers)
  call void @Py_DecRef(ptr %arrays)
  ret ptr %result
}

%Span = type { ptr, ptr, i64 } ; an address, the bytes expected there, and their number

; unchanged(rows) -> whether each row of the ndarray, a %Span, holds its bytes. See captures/snapshots.py.
define ptr @npujit_unchanged(ptr %self, ptr %objects, i64 %object_count) nounwind {
entry:
  %table = load ptr, ptr %objects
  %rows.at = getelementptr %NDArray, ptr %table, i64 0, i32 1
  %rows = load ptr, ptr %rows.at
  %shape.at = getelementptr %NDArray, ptr %table, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  %count = load i64, ptr %shape
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %element], [%i.next, %block]
  %i.next = add i64 %i, 1
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %return, label %look
look:
  %span.at = getelementptr %Span, ptr %rows, i64 %i
  %span = load %Span, ptr %span.at
  %found = extractvalue %Span %span, 0
  %expected = extractvalue %Span %span, 1
  %bytes = extractvalue %Span %span, 2
  %is_element = icmp eq i64 %bytes, 4 ; a sample of float32 is worth saving the calls
  br i1 %is_element, label %element, label %block
element:
  %found.bits = load i32, ptr %found, align 1
  %expected.bits = load i32, ptr %expected, align 1
  %has_bits = icmp eq i32 %found.bits, %expected.bits
  br i1 %has_bits, label %next, label %return
block:
  %difference = call i32 @memcmp(ptr %found, ptr %expected, i64 %bytes)
  %has_bytes = icmp eq i32 %difference, 0
  br i1 %has_bytes, label %next, label %return
return:
  %truth = phi i64 [1, %next], [0, %element], [0, %block]
  %result = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %result
}

; same_entries(expected, iterable) -> whether it yields the very objects of the tuple `expected`.
define ptr @npujit_same_entries(ptr %self, ptr %objects, i64 %object_count) nounwind {
entry:
  %arguments = load [2 x ptr], ptr %objects
  %expected = extractvalue [2 x ptr] %arguments, 0
  %iterable = extractvalue [2 x ptr] %arguments, 1
  %found = call ptr @PySequence_Tuple(ptr %iterable)
  %has_raised = icmp eq ptr %found, null
  br i1 %has_raised, label %raise, label %measure
measure:
  %count = call i64 @PyTuple_Size(ptr %expected)
  %found_count = call i64 @PyTuple_Size(ptr %found)
  %has_count = icmp eq i64 %count, %found_count
  br i1 %has_count, label %next, label %return
next:
  %i = phi i64 [0, %measure], [%i.next, %look]
  %i.next = add i64 %i, 1
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %return, label %look
look:
  %old = call ptr @PyTuple_GetItem(ptr %expected, i64 %i)
  %new = call ptr @PyTuple_GetItem(ptr %found, i64 %i)
  %is_same = icmp eq ptr %old, %new
  br i1 %is_same, label %next, label %return
return:
  %truth = phi i64 [0, %measure], [1, %next], [0, %look]
  call void @Py_DecRef(ptr %found)
  %result = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %result
raise:
  ret ptr null
}
