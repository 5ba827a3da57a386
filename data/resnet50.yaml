format: 1
title: ResNet-50, pretrained on ImageNet-1k
licence: Apache 2.0
citation: Wightman, Touvron and Jégou (2021), ResNet strikes back
hub:
  name: timm/resnet50.a1_in1k
  sha256: 773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb
