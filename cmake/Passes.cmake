gk_layer(options options)
gk_layer(passes passes gk_ir gk_options)
gk_test(options gk_passes)
gk_test(passes gk_passes)
