! Usage: nests KERNEL
program nests
  implicit none
  character(16) :: kernel
  real(8), allocatable :: a(:, :), b(:, :), c(:, :)
  integer :: n
  call get_command_argument(1, kernel)
  n = 520 * command_argument_count()
  allocate (a(n, n), b(n, n), c(n, n), source=1d0)
  if (kernel == 'product') then
    call multiply()
  else
    call stencil()
  end if
  print *, c(2, 2)
contains
  subroutine multiply()
    integer :: i, j, k
    do i = 1, n / 64 ! product middle
      do j = 1, n
        do k = 1, n ! product inner
          c(i, j) = c(i, j) + a(i, k) * b(k, j)
        end do
      end do
    end do
  end subroutine
  subroutine stencil()
    integer :: i, j
    do i = 2, n - 1 ! stencil outer
      do j = 2, n - 1 ! stencil inner
        c(i, j) = a(i - 1, j) + a(i + 1, j) + a(i, j - 1) + a(i, j + 1)
      end do
    end do
  end subroutine
end program
