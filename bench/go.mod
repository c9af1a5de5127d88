module example.com/layercache/bench

go 1.26.0

require example.com/layercache v0.0.0

replace example.com/layercache => ..
