//! Finds the function of the user's that a system call was made for.

use crate::walk;
use tallyprof_profile::{Function, Profile, Sample, StackId, is_system_source};

/// What a statically linked C library calls the way to the kernel, where the name has no leading underscores.
const LIBC_NAMES: &str = "accept accept4 access brk calloc clock_gettime clock_nanosleep clone clone3 close closedir \
    connect copy_file_range epoll_pwait epoll_wait execve exit fclose fcntl fcntl64 fdatasync fflush fgetc fgets fopen \
    fopen64 fork fprintf fputc fputs fread free fseek fstat fstat64 fstatat fstatat64 fsync ftruncate futex_wait \
    fwrite getc getchar getdelim getdents64 getline getpid getppid getrandom ioctl kill libc_start_main_stage2 lseek \
    lseek64 lstat madvise malloc memcpy memmove memset mkdir mmap mmap64 mprotect mremap msync munmap nanosleep \
    new_do_write open open64 openat opendir pause poll ppoll pread pread64 preadv printf printf_core pselect \
    pthread_cond_timedwait pthread_cond_wait pthread_create pthread_join pthread_mutex_lock pthread_mutex_unlock putc \
    putchar puts pwrite pwrite64 pwritev read readdir readdir64 readlink readv realloc recv recvfrom recvmsg rename \
    sbrk sccp sched_yield select sem_wait send sendfile sendmsg sendto sleep socket splice start_thread stat stat64 \
    statx syscall sysmalloc unlink usleep vfprintf wait wait4 waitpid write writev";

/// For each function, whether it belongs to the system's libraries or a language's, rather than to the user.
pub fn system_functions(profile: &Profile) -> Vec<bool> {
    let is_libc = |name: &str| ["libc.", "libc-", "ld-musl"].iter().any(|start| name.starts_with(start));
    let is_static = !profile.modules.iter().any(|module| is_libc(&module.path.base_name()));
    let libc_names: rustc_hash::FxHashSet<&str> = LIBC_NAMES.split(' ').collect();
    let system_files: Vec<bool> = profile.files.iter().map(|file| is_system_source(file.path.as_path())).collect();
    let is_system = |function: &Function| {
        if let Some(source) = function.source.filter(|_| function.inlined && !is_static) {
            return system_files[source.file.index()] || function.module.is_some_and(|module| profile[module].system);
        }
        let name = function.name.as_str();

        let looks_like_libc = || {
            let reserved = ["__", "_IO_", "_int_", "_dl_"].iter().any(|start| name.starts_with(start));
            // gfortran also starts its names with underscores.
            (reserved && !name.contains("_MOD_")) || libc_names.contains(name)
        };
        function.module.is_some_and(|module| profile[module].system)
            || matches!(name, "_start" | "_start_c")
            || name.ends_with("@plt")
            || profile.is_standard(function)
            || (is_static && looks_like_libc())
    };
    profile.functions.iter().map(is_system).collect()
}

/// Says which frame answers for each sample.
pub struct Charges {
    user_frames: Vec<Option<StackId>>,
}

impl Charges {
    pub fn new(profile: &Profile) -> Self {
        let system = system_functions(profile);
        Self { user_frames: walk::nearest(profile, |frame| !system[frame.function.index()]) }
    }

    /// The innermost frame of the user's, if there is one.
    pub fn user_stack_of(&self, sample: &Sample) -> StackId {
        self.user_frames[sample.stack.index()].unwrap_or(sample.stack)
    }

    /// The innermost frame; for time in the kernel, the innermost of the user's, if there is one.
    pub fn stack_of(&self, sample: &Sample) -> StackId {
        if sample.in_kernel { self.user_stack_of(sample) } else { sample.stack }
    }
}
