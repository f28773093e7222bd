# One of bnlearn's searches on one table: Rscript structure.R hc|tabu data.csv factor|numeric
# Prints "ready" when the table is loaded, then the seconds taken, then one edge a line.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
search <- match.fun(arguments[1])
rows <- read.csv(arguments[2], colClasses = arguments[3], check.names = FALSE, na.strings = "")
invisible(search(rows[, 1:2]))  # loads the package's code before the clock starts
cat("ready\n")
flush(stdout())

# As in structure.py: the best of up to five runs, while they are short.
times <- c()
while (length(times) < 5 && sum(times) < 0.2) {
  start <- Sys.time()
  graph <- search(rows)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), "\n")
write.table(arcs(graph), sep = "\t", quote = FALSE, row.names = FALSE, col.names = FALSE)
