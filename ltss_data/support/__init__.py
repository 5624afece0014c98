"""What any part needs: errors, files and the guard on writing, text, progress and processes."""
