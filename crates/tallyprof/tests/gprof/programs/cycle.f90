module solver
contains
  recursive subroutine up(n, s)
    integer :: n; real(8) :: s
    s = s + sin(real(n,8))
    if (n > 0) call down(n-1, s)
  end subroutine
  recursive subroutine down(n, s)
    integer :: n; real(8) :: s
    if (n > 0) call up(n-1, s)
  end subroutine
end module
program p
  use solver
  real(8) :: s = 0
  do i = 1, 1000
    call up(20, s)
    call inner()
  end do
  print *, s
contains
  subroutine inner()
    s = s / 2
  end subroutine
end program
