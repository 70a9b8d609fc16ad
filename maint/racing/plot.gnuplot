# report.py defines adapter, stacks, $latency and $bw, and then reads this.
set encoding utf8
set terminal svg size 880,340 dynamic font "sans-serif,13" noenhanced background "white"
set multiplot layout 1,2 title "Medians on ".adapter
set datafile missing "nan"
set logscale x 2
set logscale y 10
set xrange [1:4194304]
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 1024, "32 KiB" 32768, "1 MiB" 1048576) nomirror
set ytics nomirror
set border 3
set grid ytics linecolor "#dddddd" linetype 1
set rmargin 3
colours = "#d55e00 #0072b2 #009e73 #999999 #000000 #cc79a7 #e69f00"

# Bare verbs is measured at a few sizes only, so it gets points.
curves = 'using 1:i + 1 title columnheader with linespoints linewidth (i == 1 ? 3 : 1.5) \
    pointtype (word(stacks, i) eq "verbs" ? 7 : -1) pointsize 0.6 \
    linecolor rgb word(colours, (i - 1) % words(colours) + 1)'

set key top left reverse Left
set title "osu_latency, µs (lower is better)"
plot for [i = 1:words(stacks)] $latency @curves

unset key
set title "osu_bw, MB/s (higher is better)"
plot for [i = 1:words(stacks)] $bw @curves
unset multiplot
