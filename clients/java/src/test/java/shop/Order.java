package shop;

record Order(int amount, String card) { }
