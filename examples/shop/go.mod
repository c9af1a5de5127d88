module example.com/layercache/examples/shop

go 1.26.0

require example.com/layercache v0.0.0

replace example.com/layercache => ../..
