"""The C library and POSIX functions that a library imports, implemented on kernel32 for a DLL.

They have the System V calling convention, like the generated code that calls them. A DLL therefore
depends on no C runtime, and works with a program from any compiler.
"""

import re
from collections.abc import Iterable

from lite_targets.cpu.compiler.output.dll import IMPORT_PREFIX

CALLING_CONVENTION = "win64cc"
"""LLVM's name for the convention of Windows, which the exported functions have."""

# A semaphore is a slim lock, a condition variable and a count. All start as zero, and none has to
# be destroyed. A `pthread_t` is a handle, followed by the start routine and its argument.
# A call of `kernel32.NAME` goes through that function's entry in the import address table.
_DEFINITIONS = {
    "memcpy": """
        define ptr @memcpy(ptr %destination, ptr %source, i64 %size) #0 {
          call void kernel32.RtlMoveMemory(ptr %destination, ptr %source, i64 %size)
          ret ptr %destination
        }""",
    "calloc": """
        define ptr @calloc(i64 %count, i64 %element_bytes) #0 {
          %size = call i64 @llvm.umul.fix.sat.i64(i64 %count, i64 %element_bytes, i32 0)
          %heap = call ptr kernel32.GetProcessHeap()
          %block = call ptr kernel32.HeapAlloc(ptr %heap, i32 8, i64 %size)  ; HEAP_ZERO_MEMORY
          ret ptr %block
        }""",
    "free": """
        define void @free(ptr %block) #0 {
          %heap = call ptr kernel32.GetProcessHeap()
          call i32 kernel32.HeapFree(ptr %heap, i32 0, ptr %block)
          ret void
        }""",
    "getpid": """
        define i32 @getpid() #0 {
          %process_id = call i32 kernel32.GetCurrentProcessId()
          ret i32 %process_id
        }""",
    "sched_getaffinity": """
        define i32 @sched_getaffinity(i32 %process_id, i64 %size, ptr %mask) #0 {
          %system_mask = alloca i64
          call void kernel32.RtlZeroMemory(ptr %mask, i64 %size)
          %process = call ptr kernel32.GetCurrentProcess()
          %result = call i32 kernel32.GetProcessAffinityMask(
            ptr %process, ptr %mask, ptr %system_mask)
          %has_failed = icmp eq i32 %result, 0
          %status = sext i1 %has_failed to i32
          ret i32 %status
        }""",
    "sched_yield": """
        define i32 @sched_yield() #0 {
          call i32 kernel32.SwitchToThread()
          ret i32 0
        }""",
    "sem_init": """
        define i32 @sem_init(ptr %semaphore, i32 %is_shared, i32 %count) #0 {
          %state = insertvalue {ptr, ptr, i32} zeroinitializer, i32 %count, 2
          store {ptr, ptr, i32} %state, ptr %semaphore
          ret i32 0
        }""",
    "sem_post": """
        define i32 @sem_post(ptr %lock) #0 {
          %condition = getelementptr ptr, ptr %lock, i64 1
          %counter = getelementptr ptr, ptr %lock, i64 2
          call void kernel32.AcquireSRWLockExclusive(ptr %lock)
          atomicrmw add ptr %counter, i32 1 monotonic
          call void kernel32.ReleaseSRWLockExclusive(ptr %lock)
          call void kernel32.WakeConditionVariable(ptr %condition)
          ret i32 0
        }""",
    "sem_wait": """
        define i32 @sem_wait(ptr %lock) #0 {
          %condition = getelementptr ptr, ptr %lock, i64 1
          %counter = getelementptr ptr, ptr %lock, i64 2
          call void kernel32.AcquireSRWLockExclusive(ptr %lock)
          br label %test
        test:
          %count = load i32, ptr %counter
          %is_zero = icmp eq i32 %count, 0
          br i1 %is_zero, label %sleep, label %decrement
        sleep:
          call i32 kernel32.SleepConditionVariableSRW(ptr %condition, ptr %lock, i32 -1, i32 0)
          br label %test
        decrement:
          atomicrmw sub ptr %counter, i32 1 monotonic
          call void kernel32.ReleaseSRWLockExclusive(ptr %lock)
          ret i32 0
        }""",
    "pthread_create": """
        define internal win64cc i32 @start_thread(ptr %thread) #0 {
          %state = load [3 x ptr], ptr %thread
          %routine = extractvalue [3 x ptr] %state, 1
          %argument = extractvalue [3 x ptr] %state, 2
          call void %routine(ptr %argument)
          ret i32 0
        }
        define i32 @pthread_create(ptr %thread, ptr %attributes, ptr %routine, ptr %argument) #0 {
          %partial = insertvalue [3 x ptr] zeroinitializer, ptr %routine, 1
          %state = insertvalue [3 x ptr] %partial, ptr %argument, 2
          store [3 x ptr] %state, ptr %thread
          %handle = call ptr kernel32.CreateThread(
            ptr null, i64 0, ptr @start_thread, ptr %thread, i32 0, ptr null)
          store ptr %handle, ptr %thread
          %error_code = call i32 kernel32.GetLastError()
          %has_failed = icmp eq ptr %handle, null
          %status = select i1 %has_failed, i32 %error_code, i32 0
          ret i32 %status
        }""",
    "pthread_join": """
        define i32 @pthread_join(ptr %handle, ptr %result) #0 {
          call i32 kernel32.WaitForSingleObject(ptr %handle, i32 -1)
          call i32 kernel32.CloseHandle(ptr %handle)
          ret i32 0
        }""",
}
_KERNEL32_CALL = re.compile(r"(?P<result>%\w+ = )?call (?P<type>\w+) kernel32\.(?P<name>\w+)")


def generate_windows_libc(names: Iterable[str], attributes: Iterable[str]) -> str:
    """Return the LLVM IR that defines the functions `names`, each with the `attributes`."""

    def expand_call(match: re.Match[str]) -> str:
        function = f"%function.{match.start()}"
        return (
            f"{function} = load ptr, ptr @{IMPORT_PREFIX}{match['name']}\n"
            f"{match['result'] or ''}call {CALLING_CONVENTION} {match['type']} {function}"
        )

    text = "".join(_DEFINITIONS[name] for name in sorted(names))
    imports = dict.fromkeys(match["name"] for match in _KERNEL32_CALL.finditer(text))
    return "\n".join(
        [
            _KERNEL32_CALL.sub(expand_call, text),
            *(f"@{IMPORT_PREFIX}{name} = external hidden global ptr" for name in imports),
            f"attributes #0 = {{ nounwind {' '.join(attributes)} }}",
        ]
    )
