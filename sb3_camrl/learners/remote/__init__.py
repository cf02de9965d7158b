"""Groups of tasks in Ray actors, behind the seam that the coordinator already speaks through."""
