! Usage: openmp static|dynamic
subroutine add(a, b, n)
  integer :: n, i, j
  real(8) :: a(n, n), b(n, n)
  !$omp parallel do num_threads(2)
  do i = 1, n ! static outer
    do j = 1, n ! static inner
      a(i, j) = a(i, j) + b(i, j) ! static body
    end do
  end do
end subroutine

subroutine scale(a, b, n)
  integer :: n, i, j
  real(8) :: a(n, n), b(n, n)
  !$OMP PARALLEL DO NUM_THREADS(2) &
  !$OMP SCHEDULE(DYNAMIC, 64)
  rows: DO i = 1, n ! dynamic outer
    DO j = 1, n ! dynamic inner
      a(i, j) = 2 * b(i, j)
    END DO
  END DO rows
end subroutine

program openmp
  character(16) :: kernel
  real(8), allocatable :: a(:, :), b(:, :)
  integer :: n
  call get_command_argument(1, kernel)
  n = 700 * command_argument_count()
  allocate (a(n, n), b(n, n), source=1d0)
  if (kernel == 'static') then
    call add(a, b, n)
  else
    call scale(a, b, n)
  end if
  print *, a(2, 2)
end program
